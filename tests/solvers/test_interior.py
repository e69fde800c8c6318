"""The interior-point method by itself: its answers need no polish, and agree with CVXPY's."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from cvxonline.declaration.layout import Layout
from cvxonline.losses.block import Block
from cvxonline.losses.cones import read_constraints
from cvxonline.losses.reader import Reader
from cvxonline.solvers.hulls import Hull
from cvxonline.solvers.interior import Finish, interior_point
from cvxonline.solvers.objective import Objective, Part

ROUNDS, STEPS = 100, 8
start = cp.Parameter(2)


def store():
    """Its last level is fixed on its own bound, so that row cancels with the dynamics."""
    level, flow = cp.Variable((2, STEPS + 1)), cp.Variable((2, STEPS))
    mixing = np.array([[0.9, 0.1], [0.3, 0.6]])
    motion = [level[:, 0] == start + 4, level[:, 1:] == mixing @ level[:, :-1] + flow]
    loss = cp.sum_squares(level - 1) + cp.sum(cp.abs(flow))
    return loss, [*motion, level[:, -1] == 0, level >= 0, cp.abs(flow) <= 1.5]


def landing():
    """Most pushes are zero with slopes near the sphere, under a limit that is then idle."""
    change, times = cp.Variable((2, 12)), np.arange(12)[::-1] + 0.5
    push = change + np.array([[0.0], [1.0]])
    ends = [cp.sum(change, axis=1) == 0, change @ times / 12 == (2 * start - [7, 15]) / 12]
    return cp.sum(cp.norm(push, axis=0)), [*ends, cp.norm(push, axis=0) <= 3]


def impact():
    """It starts where the curvature of its powers has no end."""
    trade = cp.Variable(2)
    costs = cp.power(cp.abs(trade), 1.5) + cp.power(cp.pos(trade - 0.2), 1.5)
    return cp.sum(costs) - (start + 1.5) @ trade, [cp.sum(trade) <= 1.5]


def floor():
    """Its steps would leave the domain of the entropy, which only a constraint has."""
    shares = cp.Variable(12) + 1 / 12
    gains = np.random.default_rng(0).normal(size=(12, 2)) @ start + np.arange(12) / 4
    return gains @ shares, [cp.sum(shares) == 1, cp.sum(cp.entr(shares)) >= 1.8]


def posed(loss, constraints, starts):
    layout = Layout(tuple(cp.Problem(cp.Minimize(loss), constraints).variables()))
    data = {id(start): starts}
    programs = (
        Reader(layout, data, {}).program(loss),
        read_constraints(Reader(layout, data, {}), constraints),
    )
    parts = [Part(Block.of(program, data, ROUNDS)) for program in programs]
    return Objective(parts, ROUNDS, layout.dimension)


@pytest.mark.parametrize("model", [store, landing, impact, floor])
@np.errstate(all="ignore")
def test_the_slopes_balance_at_the_minima(model, rng):
    (loss, constraints), starts = model(), rng.uniform(-1, 1, (ROUNDS, 2))
    whole = posed(loss, constraints, starts)
    solved, points, finishes = interior_point(whole)
    assert (finishes == Finish.CLEAN).all()
    assert np.abs(solved.minorant(points).gradient).max() < 1e-10
    plain = cp.Problem(cp.Minimize(loss), constraints)
    for start.value, value in zip(starts[:5], whole.value(points), strict=False):
        assert value == pytest.approx(plain.solve(solver="CLARABEL"), rel=1e-6)


def test_solved_equalities_hold_at_any_point_and_dependent_ones_stay(rng):
    (loss, constraints), starts = store(), rng.uniform(-1, 1, (ROUNDS, 2))
    frame = Hull.of(posed(loss, constraints, starts)).frame
    points = frame.points(rng.normal(size=frame.origin.shape))
    levels = points[:, : 2 * STEPS + 2].reshape(ROUNDS, 2, -1)
    assert frame.origin.shape[1] == 2 * STEPS - 2
    assert_allclose(levels[..., [0, -1]], np.dstack([starts + 4, 0 * starts]), atol=1e-12)
    assert Hull.of(posed(loss, [*constraints, constraints[0].expr * 2 == 0], starts)) is None
