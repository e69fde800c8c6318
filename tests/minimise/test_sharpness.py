"""The bound from the slopes' room is tight at a solver's answer, and a proof anywhere."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

from cvxonline.declaration.layout import Layout
from cvxonline.losses.block import Block
from cvxonline.losses.reader import Reader
from cvxonline.minimise.sharpness import sharp_bound
from cvxonline.sets.boxes import Box
from cvxonline.solvers.frames import Frame
from cvxonline.solvers.interior import interior_point
from cvxonline.solvers.objective import Objective, Part

ROUNDS, SPACE = 20, Box.everything(4)
x, a, b = cp.Variable(4), cp.Parameter((9, 4)), cp.Parameter(9)
LOSSES = {
    "lasso": lambda u: cp.sum_squares(u) + 3 * cp.norm1(x),
    "logistic": lambda u: cp.sum(cp.logistic(u)) + cp.norm1(x),
    "absolute": cp.norm1,
    "largest": cp.norm_inf,
    "pinball": lambda u: cp.sum(cp.maximum(0.9 * u, -0.1 * u)),
    "groups": lambda u: cp.norm(u) + cp.norm(x[:2]),
    "largest few": lambda u: cp.sum_largest(cp.abs(u), 3),
    "dead zone": lambda u: cp.sum(cp.pos(cp.abs(u) - 0.1)),
    "squared hinge": lambda u: cp.sum_squares(cp.pos(u)) + cp.norm1(x),
    "worse of two": lambda u: cp.sum(cp.maximum(cp.abs(u), cp.abs(u[::-1]) / 2)),
    "norm past a limit": lambda u: cp.pos(cp.norm(u) - 0.1) + cp.norm1(x),
}


def objective(loss, rows, rng):
    data = {id(a): rows, id(b): rng.normal(size=(ROUNDS, 9))}
    program = Reader(Layout((x,)), data, {}).program(loss(a @ x - b))
    return Objective([Part(Block.of(program, data, ROUNDS))], ROUNDS, 4)


@pytest.mark.parametrize("name", LOSSES)
@np.errstate(all="ignore")
def test_no_bound_exceeds_a_value_however_poor_the_slopes(name, rng):
    solved, points, _ = interior_point(
        objective(LOSSES[name], rng.normal(size=(ROUNDS, 9, 4)), rng)
    )
    least, (part,) = solved.value(points), solved.parts
    for error in (0.0, 1e-13, 1e-11, 1e-9, 1e-6, 1e-2):
        slopes = {
            node: node.rule.nearest_slope(
                own + error * rng.normal(size=own.shape), *part.block.settings(node)
            )
            for node, own in part.slopes.items()
        }
        frame = Frame(points + error * rng.normal(size=points.shape), np.ones((1, 4)))
        bounds = sharp_bound(replace(solved, parts=[Part(part.block, slopes)]), frame, SPACE)
        assert (bounds <= least).all()
        assert error or np.median(least - bounds) < 1e-11


@np.errstate(all="ignore")
def test_a_direction_that_no_atom_sees_leaves_no_bound(rng):
    rows = rng.normal(size=(ROUNDS, 9, 4))
    rows[..., 3] = rows[..., 2]
    falling = objective(lambda u: cp.norm1(u) + 1e-15 * x[3], rows, rng)
    solved, points, _ = interior_point(falling)
    assert (sharp_bound(solved, Frame(points, np.ones((1, 4))), SPACE) == -np.inf).all()
