"""Members and nearest points where a conic solver's own digits are too few."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxonline as co

pytestmark = pytest.mark.oldest


def test_a_member_in_the_corner_of_an_exponential_cone_is_owned():
    x, u, normal = cp.Variable(3), cp.Variable(3), np.array([-53, 135, -434]) / 256
    limits = [cp.ExpCone(x, np.ones(3), u), cp.sum(u) <= 3.75, x >= -1, normal @ x <= 0.25]
    domain = co.Problem(cp.sum(x), limits).domain
    point = np.array([0.5837147862388172, 0.11691975490722328, -0.18237950843229153])
    assert 0 < 3.75 - np.exp(point).sum() < 1e-6
    assert 0 < 0.25 - normal @ point < 1e-7
    assert domain.contains(point)
    assert not domain.contains(point * (1 + 1e-6))


def test_points_on_either_side_of_an_edge_are_told_apart(rng):
    x, u = cp.Variable(3), cp.Variable(3)
    cubes = cp.PowCone3D(u, np.ones(3), x, np.full(3, 1 / 3))
    domain = co.Problem(cp.sum(x), [cubes, cp.sum(u) <= 1]).domain
    for point in rng.normal(size=(4, 3)):
        point /= np.linalg.norm(point, 3)
        assert domain.contains(point)
        assert not domain.contains(point * (1 + 1e-8))
        assert_allclose(domain.project(point * (1 + 1e-8)), point, atol=1e-6)


def test_tiny_offsets_cost_a_projection_no_digits(rng):
    x, target, mixing = cp.Variable(8), cp.Parameter(8), rng.normal(size=(5, 8))
    limit = cp.norm(x[:4] - 1e-8) + cp.norm(x[4:] - 1e-8) + cp.norm_inf(mixing @ x) <= 2
    plain = cp.Problem(cp.Minimize(cp.sum_squares(x - target)), [limit])
    domain = co.Problem(cp.sum(x), [limit]).domain
    for target.value in rng.normal(size=(6, 8)):
        plain.solve(solver="SCS", eps=1e-12)
        assert_allclose(domain.project(target.value), x.value, atol=1e-9)


def test_a_bandit_stays_in_a_set_of_very_uneven_widths():
    x, units = cp.Variable(2), np.array([1e-8, 1e6])
    z = cp.multiply(x, 1 / units)
    problem = co.Problem(cp.sum(z), [cp.sum(cp.exp(z)) <= 2.5, z >= -1])
    points = np.array(problem.start(co.TwoPointBandit()).queries) / units
    assert points.min() >= -1 and np.exp(points).sum(axis=1).max() <= 2.5
