"""Sets with units, offsets and idle limits, against exact answers and unit-scale twins."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from flint import arb, arb_mat, ctx
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less
from support.polyhedra import KINDS, Draw, exact, floats

import cvxonline as co
from cvxonline.sets.proofs import box_from_cuts
from cvxonline.solvers.linear import Cut

TIME = 1.7e9
VARIANTS = {
    "units": {},
    "offset": {"offset": True},
    "idle": {"idle": 1e20},
    "barely idle": {"idle": 1e10, "spread": 0},
}
EVERY_DRAW = pytest.mark.parametrize(
    ("kind", "variant"), [(kind, variant) for kind in KINDS for variant in VARIANTS]
)


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def domain_of(x, constraints):
    return co.Problem(cp.sum(x), constraints).domain._domain


def draws(kind, variant):
    rng = np.random.default_rng([KINDS.index(kind), list(VARIANTS).index(variant)])
    return [(Draw(rng, kind, **VARIANTS[variant]), rng) for _ in range(2)]


@EVERY_DRAW
def test_projections_on_polyhedra_are_exact(kind, variant):
    for draw, rng in draws(kind, variant):
        domain, units, root = (
            draw.domain.fresh(),
            draw.units,
            rng.normal(size=(3, 3)) + 3 * np.eye(3),
        )
        for distance in (0.3, 3, 1e4):
            y = draw.point(distance * rng.normal(size=3))
            for metric in (None, root.T @ root, root.T @ root / np.outer(units, units)):
                expected = draw.nearest(y, metric)
                x = domain.project(y) if metric is None else domain.project_in_norm(y, metric)
                sizes = units * (1 + distance) + np.abs(expected - draw.point(0))
                # An offset's last digit, 2e-7, acts on the whole move.
                allowed = 1e-9 * sizes + 1e-5 * (units + np.abs(expected - y)) * draw.offsets.any()
                assert_array_less(np.abs(x - expected), allowed)
                assert domain.contains(x)
                assert_array_less(np.abs(domain.project(x) - x), allowed)


@EVERY_DRAW
def test_members_are_judged_row_by_row(kind, variant):
    for draw, rng in draws(kind, variant):
        plain = rng.normal(size=(30, 3))
        excess, points = (plain @ draw.plain.T - draw.rooms).max(axis=1), draw.point(plain)
        is_clear = np.abs(excess) > 1e-2
        assert_array_equal(draw.domain.contains(points)[is_clear], excess[is_clear] < 0)
        repaired = draw.domain.repair(points[:5])
        assert draw.domain.contains(np.vstack([repaired, draw.domain.center])).all()
        assert_array_equal(repaired[excess[:5] < -1e-2], points[:5][excess[:5] < -1e-2])


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", ["polytope", "boxed", "slice", "flat"])
def test_bounds_are_proved_and_tight(kind, variant):
    for draw, rng in draws(kind, variant):
        vertices, direction = draw.vertices(), rng.normal(size=3) / draw.units
        highest = max((exact(direction) * each)[0, 0] for each in vertices)
        support = draw.domain.support(direction[None])[0]
        assert exact(support)[0, 0] >= highest
        assert support == pytest.approx(float(highest), rel=1e-12, abs=1e-8)
        corners, (lower, upper) = np.array([*map(floats, vertices)]), draw.domain.bounds
        assert ((lower <= corners) & (corners <= upper)).all()
        if kind != "slice":
            assert_allclose(draw.domain.widths, np.ptp(corners, axis=0), rtol=1e-3)
        assert np.linalg.norm(corners - corners[0], axis=1).max() <= draw.domain.diameter < np.inf


def test_a_small_slope_along_an_unbounded_direction_is_not_zero():
    x = cp.Variable(3)
    for constraints in ([cp.sum(x) <= 1], [cp.sum(x) == 1], [cp.sum(x) <= 1, x[0] <= x[1]]):
        domain = domain_of(x, constraints)
        assert domain.support(np.array([[3.0, 3, 3], [1, 1, 1 + 2e-16]])).tolist() == [3, np.inf]


def test_a_partly_bounded_polyhedron_has_finite_ends():
    x = cp.Variable(3)
    rows = np.array([[0.3, 0.7, 0], [-0.9, 0.1, 0], [0.2, -0.6, 0], [1, 1, -0.1]])
    lower, upper = domain_of(x, [rows @ x <= 1]).bounds
    assert np.isfinite([*lower, *upper]).tolist() == [True] * 5 + [False]


def test_a_cut_that_leaks_along_an_unbounded_entry_proves_nothing():
    normals = np.array([[-1, 0], [0, 0], [1, 1e-14], [0, 0]])
    cuts = Cut(normals, np.array([1.0, 0, 1, 0]), np.abs(normals))
    assert box_from_cuts(cuts, np.full(2, -np.inf), np.full(2, np.inf))[1][0] == np.inf
    assert box_from_cuts(cuts, np.array([-np.inf, -1]), np.full(2, np.inf))[1][0] < 1 + 1e-12


def test_bounds_round_outwards():
    x, factors = cp.Variable(30), np.arange(3.0, 33)
    upper = domain_of(x, [cp.multiply(factors, x) <= 1]).bounds[1]
    assert all(Fraction(end) * Fraction(k) >= 1 for end, k in zip(upper, factors, strict=True))
    assert (domain_of(x, [cp.multiply(factors, x) <= factors]).bounds[1] == 1).all()


@pytest.mark.parametrize("big", [1e10, 1e15, 1e20])
@pytest.mark.parametrize(
    "constrain",
    [
        lambda x: [x >= 0],
        lambda x: [cp.sum(x) <= 1],
        lambda x: [cp.sum(x) == 1],
        lambda x: [cp.sum(x) <= 1, x[0] - x[1] <= 0.1],
        lambda x: [x[1:] >= 0, x <= 1, cp.sum(x) == 1],
        lambda x: [cp.norm(x - 1) <= 1],
    ],
)
def test_an_idle_limit_changes_nothing(constrain, big, rng):
    x = cp.Variable(3)
    plain, points = domain_of(x, constrain(x)), 2 * rng.normal(size=(5, 3))
    for limit in (cp.abs(x) <= big, x >= -big):
        domain = domain_of(x, [*constrain(x), limit])
        assert_allclose(domain.project_many(points), plain.project_many(points), atol=1e-13)
        assert_array_equal(domain.contains(points), plain.contains(points))
        assert_allclose(domain.widths, plain.widths)
        assert max(np.abs(domain.center).max(), domain.size) < 10


def test_an_idle_ball_is_dropped():
    x = cp.Variable(3)
    assert domain_of(x, [cp.norm(x) <= 1e20, cp.abs(x) <= 1]).name == "box"
    assert domain_of(x, [cp.norm(x) <= 1e20, cp.norm(x) <= 1, cp.sum(x) <= 1e10]).radius == 1


@pytest.mark.parametrize("limit", [1e6, 1e9])
def test_a_wide_box_costs_a_slice_no_digits(limit):
    x, y = cp.Variable(3), np.array([0.3, 1.7, -0.4])
    for bounds in (cp.abs(x) <= limit, x >= -limit):
        assert_allclose(domain_of(x, [cp.sum(x) == 1, bounds]).project(y), y - 0.2, atol=1e-15)


def test_a_small_entry_is_not_rounded_away():
    x, small = cp.Variable(2), 2.0**-60
    wedge = domain_of(x, [x[0] + small * x[1] <= 1, x[0] + 2 * small * x[1] >= 1])
    assert wedge.contains(np.array([[0, 0.75 / small], [1, -1 / small]])).tolist() == [True, False]
    point = domain_of(x, [x[0] + small * x[1] == 1, x[0] - small * x[1] == 0])
    assert_allclose(point.center, [0.5, 0.5 / small])
    window = domain_of(x, [x[0] >= TIME, x[0] <= TIME + 1e-3, x[1] >= 0, x[1] <= 0.05])
    assert window.degrees_of_freedom == 2
    assert not window.contains(np.array([TIME, 0.06]))


def nearest_on_ellipsoid(root, middle, y, metric):
    """By bisection on the multiplier's logarithm, in 600 bits."""
    with ctx.workprec(600):
        form = arb_mat(root.T.tolist()) * arb_mat(root.tolist())
        offset = arb_mat(y[:, None].tolist()) - arb_mat(middle[:, None].tolist())
        metric, low, high = arb_mat(metric.tolist()), arb(-300), arb(300)
        for _ in range(70):
            power = (low + high) / 2
            x = (metric + form * arb(2) ** power).solve(metric * offset, algorithm="approx")
            is_outside = (x.transpose() * form * x)[0, 0].mid() > 1
            low, high = (power, high) if is_outside else (low, power)
        return middle + np.array([float(each.mid()) for each in x.entries()])


@pytest.mark.parametrize("offset", [0, TIME])
@pytest.mark.parametrize("kind", ["diagonal", "norm", "form"])
def test_ellipsoids_in_any_units(kind, offset, rng):
    x, units = cp.Variable(3), 2.0 ** np.array([-30, 30, 0])
    root = (np.eye(3) + (kind != "diagonal") * rng.integers(-4, 5, (3, 3)) / 16) / units
    middle = units * [offset, 0.5, 0]
    squares = cp.quad_form(x - middle, cp.psd_wrap(root.T @ root))
    domain = domain_of(x, [(squares if kind == "form" else cp.norm(root @ (x - middle))) <= 1])
    assert domain.name == "ellipsoid"
    mixing = (np.eye(3) + 0.2) * 2.0 ** rng.integers(-30, 30, 3)
    for distance in (2, 1e6):
        y = middle + distance * units * np.sign(rng.normal(size=3))
        for metric in (np.eye(3), mixing.T @ mixing):
            found = domain.project(y) if metric[0, 1] == 0 else domain.project_in_norm(y, metric)
            error = (found - nearest_on_ellipsoid(root, middle, y, metric)) / units
            assert np.abs(error).max() < 1e-9 + 1e-14 * offset
            assert domain.contains(found)
            assert not domain.contains(middle + 1.01 * (found - middle))


def test_curved_sets_judge_each_entry_by_its_own_size():
    x, X, middle = cp.Variable(2), cp.Variable((2, 2), PSD=True), np.array([TIME, 0])
    for size in (cp.norm, cp.norm1):
        domain = co.Problem(cp.sum(x), [size(x - middle) <= 0.05]).domain
        assert domain.contains([TIME, 0.05])
        assert not domain.contains([TIME, 0.06])
    y = cp.Variable(3)
    cone = co.Problem(cp.sum(y), [cp.norm(y[:2] - middle) <= y[2]]).domain
    assert not cone.contains([TIME, 0.06, 0.05])
    assert cone.contains(cone.project([TIME + 1, 0.06, 0.05]))
    matrices, units = (
        co.Problem(cp.trace(X)).domain,
        np.outer([2.0**-30, 2.0**30], [2.0**-30, 2.0**30]),
    )
    member, other = units * [[1, 0.9], [0.9, 1]], units * [[1, 1.1], [1.1, 1]]
    assert_allclose(matrices.project(member), member, rtol=1e-15)
    assert not matrices.contains(other)
    assert matrices.contains(matrices.project(other))


def test_the_small_entries_of_a_matrix_keep_their_digits():
    # To first order in the units' ratio, only the small corner moves: up to its Schur complement.
    X, units = cp.Variable((3, 3), PSD=True), 2.0 ** np.array([0, -30, 30])
    plain, sizes = np.array([[2, 1, 0.5], [1, -1, 0.3], [0.5, 0.3, 1]]), np.outer(units, units)
    expected, large = plain.copy(), [0, 2]
    expected[1, 1] = plain[1, large] @ np.linalg.solve(plain[np.ix_(large, large)], plain[1, large])
    found = co.Problem(cp.trace(X)).domain.project(plain * sizes)
    assert_allclose(found / sizes, expected, rtol=1e-12)


@pytest.mark.parametrize("relation", ["inequalities", "equalities"])
def test_only_a_real_conflict_is_empty(relation, rng):
    for _ in range(6):
        x, rows, weights = cp.Variable(4), rng.normal(size=(2, 4)), rng.uniform(0.5, 2, 2)
        z, ends = cp.multiply(2.0 ** rng.integers(-30, 31, 4), x), rng.normal(size=2)
        own, total = rows @ z - ends, (weights @ rows) @ z - weights @ ends
        touching, apart = (
            [own <= 0, total >= gap] if relation == "inequalities" else [own == 0, total == gap]
            for gap in (0, 1e-9)
        )
        assert domain_of(x, touching).degrees_of_freedom == 2
        with pytest.raises(co.EmptySetError):
            domain_of(x, apart)


def listed(loss, constraints, **options):
    with pytest.raises(co.EmptySetError) as caught:
        co.Problem(loss, constraints, **options)
    return [line.strip() for line in str(caught.value).splitlines()[1:]]


def test_an_empty_set_names_what_conflicts():
    x, y, cap = cp.Variable(3, name="x"), cp.Variable(3, name="y", nonneg=True), cp.Parameter()
    chain = [x[0] <= x[1], x[0] <= 7, x[1] <= x[2], cp.sum(x) <= 9, x[2] <= x[0] - 1]
    assert listed(cp.sum(x), chain) == [*map(str, chain[::2])]
    curved = [x[1] <= 2, cp.norm(x) <= 1, x[0] + x[2] >= 3]
    assert listed(cp.sum(x), curved) == [*map(str, curved[1:])]
    moving = [y[2] <= 1, y[0] + y[1] <= cap]
    assert listed(cp.sum(y), moving, data={cap: [1, -1]}) == [str(moving[1]), str(y >= 0)]
    declared, implied = listed(-cp.log(x[0]), [x[1] <= 1, x[0] <= -1])
    assert declared == str(x[0] <= -1)
    assert "domain of an atom" in implied
