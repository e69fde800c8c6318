"""How far a general set reaches in a direction, and the proof that it has no member at all."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cvxonline.core.arrays import quietly
from cvxonline.core.errors import EmptySetError
from cvxonline.core.primitives import Array, norm
from cvxonline.core.rounding import box_support, sum_error
from cvxonline.losses.cones import CONES
from cvxonline.losses.simple import quadratic_block
from cvxonline.sets.lifted import Lifted, batches, is_stationary
from cvxonline.sets.proofs import box_from_cuts
from cvxonline.solvers.descent import Unconstrained, newton
from cvxonline.solvers.enclosing import Enclosure
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.general import LARGEST_NEWTON, Answer, Posed, polished
from cvxonline.solvers.interior import Aim
from cvxonline.solvers.kinked_parts import suits
from cvxonline.solvers.linear import EMPTY, Cut
from cvxonline.solvers.multipliers import rounded
from cvxonline.solvers.objective import Objective, Part, Rounded

# An answer that nothing will polish must balance its slopes to this share.
_SOLVED = 1e-8
# Kinks inside the constraints are rounded off less and less, by these factors.
_SHARPENING = (1e1, 1e3, 1e5, 1e7)
# A violation this small beside the largest is rounding. The largest multiplier is made this large,
# which leaves a proof room to turn them.
_FAINT, _LARGE = 1e-9, 1e8
# A direction is taken for unbounded if it gets a hundredth of the way to a box of this many units.
_FAR = 1e6
# A box's bound within this share of the maximum found is not worth a further proof.
_NEAR_MAXIMUM = 1e-6


def climb(
    lifted: Lifted, directions: Array, is_rough: bool = True
) -> Iterator[tuple[Array, Answer]]:
    """Some rows at a time, the maximisers along those directions that a solver finds.

    Where it `is_rough`, the heights matter and the points do not.
    """
    left = np.arange(len(directions))
    if lifted.solver is None and suits(lifted.block.program):
        posed = _climbing(lifted, directions, 1.0)
        if solved := posed.by_interior_point(Aim.VALUE if is_rough else Aim.POINT):
            found = posed.restored(solved[0])
            is_done = is_stationary(found, np.ones(lifted.dimension), _SOLVED)
            if len(rows := np.flatnonzero(is_done & (norm(found.points) < _FAR))):
                yield rows, found.take(rows)
            left = np.delete(left, rows)
    pending = [left[some] for some in batches(len(left))]
    while pending:
        rows = pending.pop()
        posed = _climbing(lifted, directions[rows], 1.0)
        for solver in lifted.solvers:
            answer = posed.by_conic(solver, bool(lifted.solver))
            if isinstance(answer, Answer):
                yield rows, posed.restored(polished(answer))
                break
            if len(rows) > 1:
                pending += _sorted_out(lifted, directions, rows, solver)
            if len(rows) > 1 or answer == "unbounded":
                break


def _climbing(lifted: Lifted, directions: Array, unit: float) -> Posed:
    origin = np.zeros((len(directions), lifted.dimension))
    return lifted.posed(quadratic_block(-directions), Frame(origin, origin[:1] + unit))


def _sorted_out(lifted: Lifted, directions: Array, rows: Array, solver: str) -> list[Array]:
    """Rows that failed together: less those that reach a far box, or else in two halves."""
    posed = _climbing(lifted, directions[rows], _FAR)
    if isinstance(answer := posed.by_conic(solver, False, is_boxed=True), Answer):
        is_near = np.vecdot(directions[rows], answer.points) < norm(directions[rows]) / 100
        if not is_near.all():
            return [rows[is_near]] * bool(is_near.any())
    return np.array_split(rows, 2)


@quietly
def tightened_box(
    lifted: Lifted, count: int, is_wanted: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """A box around the set, tight along the first `count` entries and the wanted others."""
    axes = np.concatenate([-np.eye(lifted.dimension), np.eye(lifted.dimension)])
    is_own = np.tile(np.arange(lifted.dimension) < count, 2)
    sides = np.flatnonzero(is_own | np.tile(is_wanted, 2))
    cuts, answers = Cut.trivial(axes.shape), list(climb(lifted, axes[sides]))
    for rows, answer in answers:
        for whole, own in zip(cuts, cut_of(answer), strict=True):
            whole[sides[rows]] = own
    lower, upper = box_from_cuts(cuts, lower, upper)
    ends = np.append(-lower, upper)
    for rows, answer in answers:
        if is_own[sides[rows]].any():
            ends[sides[rows]] = proved_heights(answer, ends[sides[rows]])
    return -ends[: lifted.dimension], ends[lifted.dimension :]


def proved_heights(answer: Answer, known: Array) -> Array:
    """Upper bounds on the maxima that an answer found, where a box gave none as near."""
    found = -answer.objective.value(answer.points)
    if len(rows := np.flatnonzero(~(known - found <= _NEAR_MAXIMUM * (1 + np.abs(found))))):
        known = known.copy()
        known[rows] = np.fmin(known[rows], -proved_lower(answer.take(rows), -known[rows]))
    return known


def least_violating(lifted: Lifted, lower: Array, upper: Array) -> Array:
    """The point where the squared violations are least, given a box around the set.

    Raises if those violations, as multipliers, prove that the set is empty.
    """
    origin, one = lifted.frame.origin, np.ones(1)
    if lifted.dimension > LARGEST_NEWTON:
        return origin
    whole = Objective([Part(lifted.block)], 1, lifted.dimension)
    whole = rounded(whole, origin, [lifted.sizes])
    (soft,), points = whole.parts, origin
    for factor in _SHARPENING:
        sharp = {n: s * (1 if n.rule in CONES else factor) for n, s in soft.stiffness.items()}
        part = replace(soft, stiffness=sharp)
        points, _ = newton(replace(whole, parts=[part]), Unconstrained(), points, one, 0 * one)
    sweep = Rounded(part, points)
    shares = {
        n: sweep.nearest(n) * n.rule.arrange(lifted.sizes.arguments[n], 1)
        for n in part.slopes
        if n.rule in CONES
    }
    most = max((np.abs(each).max() for each in shares.values()), default=0)
    if not 0 < most < np.inf:
        return points
    slopes = {node: sweep.nearest(node) for node in part.slopes}
    for node, share in shares.items():
        is_violated = np.abs(share if node.is_entrywise else norm(share)[..., None]) > _FAINT * most
        slopes[node] = slopes[node] * is_violated * (_LARGE / most)
    answer = Answer(replace(whole, parts=[Part(lifted.block, slopes)]), points)
    cut = cut_of(answer)
    is_empty = cut.level + box_support(-cut.normal, lower, upper, _errors(cut)) < 0
    if is_empty[0] or proved_lower(answer, 0 * one)[0] > 0:
        raise EmptySetError(EMPTY)
    return points


def cut_of(answer: Answer) -> Cut:
    """The constraints, combined by the answer's multipliers. It is trivial where they overflow."""
    value, normal, rounding, blur = answer.constraints.minorant(answer.points)
    sizes = np.abs(normal) + blur / sum_error(normal.shape[1])
    level = np.vecdot(normal, answer.points) - value + rounding
    level += sum_error(normal.shape[1]) * np.vecdot(sizes, np.abs(answer.points))
    is_valid = np.isfinite(level)
    return Cut(
        np.where(is_valid[:, None], normal, 0.0),
        np.where(is_valid, level, 0.0),
        np.where(is_valid[:, None], sizes, 0.0),
    )


def proved_lower(answer: Answer, wanted: Array) -> Array:
    """A lower bound on each minimum that needs no box, for an answer of unit size."""
    if answer.whole.dimension > LARGEST_NEWTON:
        return np.full(len(wanted), -np.inf)
    frame = Frame(answer.points, np.ones((1, answer.whole.dimension)))
    return Enclosure(answer.whole, frame).directly(wanted)


def _errors(cut: Cut) -> Array:
    return sum_error(cut.normal.shape[1]) * cut.sizes
