"""The assumptions, and the two arguments, that most regret bounds come from."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from scipy.linalg.lapack import dtbtrs

from cvxonline.core.errors import Error
from cvxonline.core.guarantee import Assumption, Constant, Guarantee
from cvxonline.core.interval import Interval
from cvxonline.core.kinds import Route
from cvxonline.core.primitives import EPSILON, Array, norm
from cvxonline.learners.bounds import theorems
from cvxonline.learners.edges import MARGIN
from cvxonline.regret import DYNAMIC, STATIC
from cvxonline.regret.evidence import Evidence
from cvxonline.regret.paths import Path
from cvxonline.regret.run import Run

# A step that was worked out from L in another way may exceed 1/L by this much.
ROUNDING = 1e-9
_FLAT = "the gradient vanishes at every minimiser"
# A gradient's entry is zero below this share of its largest at the decisions, or of its terms,
# which is about how well a minimiser is located.
_FLAT_SHARE, _TERM_SHARE = 1e-11, 1e-12


def bounded(run: Run) -> Assumption:
    """That the feasible set has a finite diameter."""
    return Assumption("the feasible set is bounded", run.domain.is_bounded)


def within(run: Run, stated: float) -> Assumption:
    """That the feasible set is no wider than a learner was told."""
    is_wide = run.domain.diameter <= stated * (1 + ROUNDING)
    return Assumption(f"the set's diameter is at most {stated:.6g}", is_wide)


def diameter(run: Run) -> Constant:
    """D, derived."""
    return Constant("D", run.domain.diameter, "derived")


def finite_diameter(run: Run) -> list[Constant]:
    """D if there is one, for a bound that uses `span`."""
    return [diameter(run)] if run.domain.is_bounded else []


def span(run: Run, measure: str, margin: float = 0.0) -> float:
    """D, or on an unbounded set `margin` more than the run strays from the comparator."""
    if run.domain.is_bounded:
        return run.domain.diameter
    points = run.compared_points(measure)
    return max(norm(end - points).max() for end in (run.iterates[:-1], run.iterates[1:])) + margin


def is_worth_checking(run: Run, assumptions: Sequence[Assumption]) -> bool:
    """Whether a theorem for a fixed set and free moves may still apply, before a costly check."""
    return run.instance.is_plain and all(each.established for each in assumptions)


def true_of_any(bound: Callable[[], Interval]) -> Callable[[], Array]:
    """The `ceiling` of a bound that only describes the run, which makes its check vacuous."""
    return lambda: bound().lower


def positive_steps(steps: Array, lengths: Array) -> Assumption:
    """That the learner steps in every round whose gradient has a length."""
    is_moving = (steps > 0) | (lengths == 0)
    return Assumption.each_round("every step is positive", is_moving, "measured")


def largest_gradient(run: Run) -> Constant:
    """G, measured at the decisions."""
    return Constant("G", float(run.gradient_norms.max()), "measured")


def short_gradients(run: Run, lipschitz: float) -> tuple[Assumption, Constant]:
    """That no gradient is longer than the G that set the steps, and that G."""
    is_within = run.gradient_norms <= lipschitz * (1 + ROUNDING)
    statement = f"no gradient is longer than G = {lipschitz:.6g}"
    limit = Constant("limit on G", lipschitz, "measured")
    return Assumption.each_round(statement, is_within, "measured"), limit


def toll(run: Run) -> Constant:
    """C, the switching cost's Lipschitz constant."""
    return Constant("C", float(run.instance.switching(0, run.domain).lipschitz), "derived")


def steady_cost(run: Run) -> Assumption:
    """That the switching cost has no data of its own."""
    return Assumption("the switching cost is the same in every round", run.instance.is_steady)


def short_steps(steps: Array, smoothness: Array) -> Assumption:
    """That each step is positive and at most 1/L."""
    is_short = (steps > 0) & (smoothness <= (1 + ROUNDING) / steps)
    return Assumption.each_round("every step is at most 1/L", is_short, "measured")


def inverses(steps: Array) -> Array:
    """1 / step. A round without a step moves nothing, and counts as 0."""
    return np.divide(1.0, steps, out=np.zeros(steps.shape), where=steps > 0)


def path_length(run: Run, measure: str) -> float:
    """P, of a regret's comparator."""
    return 0.0 if measure == STATIC else run.moves.sum()


def travel(span: Array | float, length: Array | float) -> Array:
    """A = D^2 + 2 D P."""
    return np.asarray(span**2 + 2 * span * length)


def telescoped(weights: Array, start: float, span: float) -> Array:
    """A bound on every prefix of the sum of weight_t (|a_t - u|^2 - |a_(t+1) - u|^2) / 2.

    The first point a is within `start` of u, and every other within `span`.
    """
    rises = np.cumsum(np.maximum(np.diff(weights, prepend=weights[0]), 0.0))
    first = Interval.of(start**2) * weights[0]
    return (first + Interval.of(span**2) * rises).upper / 2


def distance_bound(run: Run, measure: str, steps: Array, margin: float = 0.0) -> Array:
    """`telescoped` for the iterates, or points within `margin` of them, and a moving u.

    For a constant step it is (|x_1 - u_1|^2 + 2 D P) / (2 step).
    """
    weights, reach = inverses(steps), span(run, measure, margin)
    chase = np.cumsum(np.roll(weights, 1) * run.moves) if measure == DYNAMIC else 0.0
    return telescoped(weights, _start(run, measure), reach) + reach * chase


def _start(run: Run, measure: str) -> float:
    return norm(run.iterates[0] - run.compared_points(measure)[0])


def descent_bracket(run: Run, measure: str, steps: Array, squares: Array) -> Interval:
    """The regret of projected steps along vectors with these squared lengths, on every prefix.

    For steps that never grow it is (D^2 + 2 D P) / (2 eta_T) + sum(eta |g|^2) / 2. On an
    unbounded set D is the farthest that the run strays from the comparator, and the first step
    is charged only for the distance at the start. The upper end allows for inexact projections.
    """
    reach, weights = span(run, measure), inverses(steps)
    spread = telescoped(weights, reach if run.domain.is_bounded else _start(run, measure), reach)
    if measure == DYNAMIC:
        chase = Interval.of(2 * reach * np.cumsum(run.moves)) * telescoped(weights, 1.0, 1.0)
        spread = spread + chase.upper
    # Where a diverging run overflows, nothing is claimed.
    exact = np.fmin(spread + np.cumsum(steps * squares) / 2 + run.slack(measure), np.inf)
    return projection_cost(run, measure, steps) + exact


def travel_bracket(run: Run, steps: Array, squares: Array, measure: str) -> Interval:
    """`descent_bracket`, by the distances from the start in place of the set's diameter."""
    weights, start = inverses(steps), run.iterates[0]
    own, theirs = norm(run.iterates - start), norm(run.compared_points(measure) - start)
    rises, before, after = np.diff(weights, prepend=0.0), own[:-1], own[1:]
    terms = steps * squares / 2 + before * (rises * before / 2 + np.abs(rises) * theirs)
    if measure == DYNAMIC:
        terms = terms + np.roll(weights, 1) * before * run.moves
    exact = np.cumsum(terms) + weights * after * (theirs - after / 2) + run.slack(measure)
    return projection_cost(run, measure, steps) + np.fmin(exact, np.inf)


def misses(run: Run, steps: Array | float, route: Route | None = None) -> Array:
    """How far each step may end from its projection: by inexactness, and to stay off an edge."""
    errors = run.projection_errors(steps, route)
    is_guarded = getattr(run.learner, "is_guarded", False) and run.losses.has_domain
    if not is_guarded or run.domain.is_affine:
        return errors
    shares = MARGIN / (np.arange(1.0, run.rounds + 1) - MARGIN)
    return errors + shares * norm(run.iterates[1:] - run.domain.center)


def projection_cost(run: Run, measure: str, steps: Array, route: Route | None = None) -> Interval:
    """What inexact projections may add to a descent bound: from 0 to D sum(eps / eta)."""
    is_step = (steps > 0) & (steps < np.inf)
    shares = np.where(is_step, misses(run, steps, route) / steps, 0.0)
    return Interval(np.zeros(run.rounds), np.cumsum(shares)) * span(run, measure)


def solver_shortfalls(run: Run, values: Array) -> Array:
    """How far these values of `loss.minimiser()` are above the minima, if a solver's can be."""
    best, slopes = run.comparator(DYNAMIC), run.gradient_norms + run.minimiser_slopes
    excused = best.upper - best.lower + run.projection_errors(0.0, Route.CONIC) * slopes
    return np.fmin(np.maximum(values - best.values, 0.0), excused)


def descent_guarantees(run: Run, steps: Array) -> Iterator[Guarantee]:
    """Both regrets of one projected gradient step a round."""

    def bound(measure: str) -> Interval:
        return descent_bracket(run, measure, steps, run.gradient_norms**2)

    def constants() -> list[Constant]:
        return [*finite_diameter(run), largest_gradient(run)]

    for theorem, measure in ((theorems.ANY_STEPS, STATIC), (theorems.ANY_SEQUENCE, DYNAMIC)):
        yield theorem(measure, partial(bound, measure), [_always_steps(run, steps)], constants)


def growing_guarantees(run: Run, steps: Array) -> Iterator[Guarantee]:
    """The same for the default step, which does not need the set's diameter."""

    def bound(measure: str) -> Interval:
        return travel_bracket(run, steps, run.gradient_norms**2, measure)

    reach = Constant("r", run.state.reach, "measured")
    return theorems.GROWING.both(bound, [_always_steps(run, steps)], [reach])


def _always_steps(run: Run, steps: Array) -> Assumption:
    """`positive_steps`, which needs the gradients only where a step is not."""
    return positive_steps(steps, steps if (steps > 0).all() else run.gradient_norms)


def drift_bound(run: Run) -> Interval:
    """The sum of f_t(x_t) - f_t(x_(t+1)), written as the drift of the losses at the decisions."""
    total = np.cumsum(run.functional_drift) + run.loss_values[0] - run.next_values
    # It is a difference of losses, and as rounded as the regret is.
    return Interval(total, total + run.allowance(DYNAMIC))


def inexact_path(run: Run, path: Path, steps: Array, counts: Array) -> Path:
    """The path, with the errors of each round's projections added to the next move's upper end."""
    missed = np.append(0.0, (counts * misses(run, steps))[:-1])
    length, squares = path.length, path.squared_length
    widest = (np.sqrt(squares.upper) + np.sqrt(np.cumsum(missed**2))) ** 2
    return path._replace(
        length=Interval(length.lower, length.upper + np.cumsum(missed)),
        squared_length=Interval(squares.lower, widest),
    )


def contraction_guarantee(
    run: Run, steps: Array, counts: Array, smooth: Evidence, convex: Evidence
) -> Guarantee:
    """Dynamic regret of any number of short steps a round, on smooth, strongly convex losses."""
    foresees = run.learner.feedback == "clairvoyant"

    def bound() -> Interval:
        path, missed = run.path(convex.values), Interval(0 * steps, counts * misses(run, steps))
        rates = np.maximum(1 - steps * convex.values, np.abs(steps * smooth.values - 1)) ** counts
        moves = path.length.increasing(lambda ends: np.fmin(np.diff(ends), np.inf))
        if foresees:
            return contraction_bound(run, path, rates[1:], moves * rates[1:] + missed[1:], smooth)
        return contraction_bound(run, path, rates[:-1], moves + missed[:-1], smooth)

    assumptions = [smooth.assumption, convex.assumption, short_steps(steps, smooth.values)]
    theorem = theorems.IDEAL_CONTRACTION if foresees else theorems.CONTRACTION
    return theorem(
        DYNAMIC, bound, assumptions, [smooth.constant, convex.constant, largest_gradient(run)]
    )


def contraction_bound(
    run: Run, path: Path, rates: Array, pushes: Interval, smooth: Evidence
) -> Interval:
    """Dynamic regret, if e_t <= rate e_(t-1) + push. Those have an entry for each t from 2."""
    bands = np.array([np.ones(run.rounds), np.append(-rates, 0.0)])
    ends = np.append(path.start.lower, pushes.lower), np.append(path.start.upper, pushes.upper)
    distances = Interval(*(np.fmin(dtbtrs(bands, each, uplo="L")[0], np.inf) for each in ends))
    squares = distances * distances
    pulled = (squares.increasing(np.cumsum) * path.pull).increasing(np.sqrt)
    by_squares = (squares * (smooth.values / 2)).increasing(np.cumsum) + pulled
    return (distances * run.gradient_norms).increasing(np.cumsum).minimum(by_squares)


def path_bound(run: Run, path: Path, contraction: float) -> Interval:
    """G (e_1 + P) / (1 - rho), if each round shrinks the distance to its minimiser by rho."""
    return (path.start + path.length) * (
        np.maximum.accumulate(run.gradient_norms) / (1 - contraction)
    )


def squared_path_bound(path: Path, contraction: float, smoothness: Array) -> Interval:
    """L Z / 2 + sqrt(W Z), with Z = e_1^2 / (1 - rho) + S / (1 - rho)^2, likewise."""
    distances = (
        path.start * path.start / (1 - contraction) + path.squared_length / (1 - contraction) ** 2
    )
    pulled = distances * path.pull
    return distances * (np.maximum.accumulate(smoothness) / 2) + pulled.increasing(np.sqrt)


def flat_minimisers(run: Run) -> Assumption:
    """That the gradient vanishes at every minimiser, with each entry judged by its own size."""
    try:
        points = run.minimisers
    except Error as error:
        return Assumption.undefined(_FLAT, error)
    gradients, largest = run.losses.gradients(points), np.abs(run.gradients).max(axis=0)
    slopes = np.abs(run.domain.tangent(gradients))
    limits = _FLAT_SHARE * largest + EPSILON * largest.max()
    if not (slopes <= limits).all():
        limits = limits + _TERM_SHARE * _gradient_terms(run, points, gradients)
    return Assumption.each_round(_FLAT, (slopes <= limits).all(axis=1), "measured")


def _gradient_terms(run: Run, points: Array, gradients: Array) -> Array:
    """About |H| |x| + |g|, which cancel in each entry, from nudging the points in a few ways."""
    nudge, terms = math.sqrt(EPSILON), np.abs(gradients)
    for shares in np.random.default_rng(0).normal(size=(3, points.shape[1])):
        change = run.losses.gradients(points * (1 + nudge * shares)) - gradients
        terms = terms + np.where(np.isfinite(change), np.abs(change), 0.0) / nudge
    normals = np.abs(run.domain.normals)
    return terms + terms @ normals.T @ normals
