"""Keeping decisions inside the domain of a loss that may be infinite, such as a logarithm."""

import math

from cvxonline.core.learner import Context
from cvxonline.core.primitives import Array, dot, norm
from cvxonline.core.protocols import ConvexSet, LossOracle

# After round t, a decision stays this share over t of the way from the boundary to the centre.
MARGIN = 1e-2
# A step is halved, at most so often, while the squared gradient rises to this many typical ones.
_HALVINGS, _STEEP = 40, 4.0
# A squared gradient that one step divides by this came from the edge, and is not typical.
_SPIKE = 100.0
# A Newton step must be able to go on by this share of its length.
ROOM = 0.125
# A decision that a set has pushed goes on inwards by this share of the push.
_BOUNCE = 0.1


def inside(x: Array, context: Context) -> Array:
    """The nearest point of the set, after the set has shrunk a little about its centre.

    A coming loss may be infinite on the boundary, as when a price falls to zero.
    """
    domain, kept = context.domain, 1.0 - MARGIN / context.t
    if domain.is_affine:
        return x
    centre = domain.center
    return centre + kept * (domain.project(centre + (x - centre) / kept) - centre)


def bounced(x: Array, y: Array, domain: ConvexSet) -> Array:
    """Where a set that moves has pushed x to y on its boundary: y, a little towards the centre."""
    if not domain.has_edges or domain.is_affine or not (push := norm(y - x)) > 0.0:
        return y
    inward = domain.center - y
    return y + _BOUNCE * push / max(norm(inward), push) * inward


def short_of_edge(x: Array, y: Array, loss: LossOracle) -> Array:
    """y, or a point on the way there from x, with room left before the loss becomes infinite."""
    for _ in range(_HALVINGS):
        if loss.value(y + ROOM * (y - x)) < math.inf:
            return y
        y = (x + y) / 2.0
    return x


def guarded_step(
    x: Array, gradient: Array, step: float, energy: float, loss: LossOracle, context: Context
) -> tuple[Array, float, float]:
    """A projected step that stays clear of any edge: where it ends, its size, and the energy.

    `energy` is the sum of the squared gradients, this one's included.
    """
    domain = context.domain
    if not loss.has_domain:
        return domain.project(x - step * gradient), step, energy
    square = dot(gradient, gradient)
    limit = _STEEP * (square + energy / context.t)
    for _ in range(_HALVINGS):
        y = inside(domain.project(x - step * gradient), context)
        following = domain.tangent(loss.gradient(y))
        steepness = dot(following, following)
        if steepness <= limit and loss.value(y) < math.inf:
            typical = max(energy - square, 0.0) + steepness
            return y, step, typical if square > _SPIKE * typical else energy
        step /= 2.0
    return x, step, energy
