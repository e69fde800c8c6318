"""Atoms and constraints that a loop writes one at a time are evaluated together."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxonline as co


@pytest.mark.parametrize("atom", [cp.norm, cp.norm1, cp.max, cp.log_sum_exp, cp.sum_squares])
def test_a_sum_over_places_is_one_node_with_the_same_values_and_constants(atom, rng):
    x, places, turns = cp.Variable(3), cp.Parameter((6, 2)), rng.normal(size=(6, 2, 3))
    terms = [(k + 1) * atom(turns[k] @ x - places[k]) for k in range(6)]
    limits, data = [x[k] - x[k - 1] <= 1 for k in range(3)], {places: rng.random((2, 6, 2))}
    limits += [cp.norm(x) <= 2, x[0] <= 0.2, x[1] <= 0.3]
    problem = co.Problem(sum(terms), limits, data=data)
    assert len(problem._template.data_blocks[0].program.nodes) == 1

    places.value, x.value = data[places][1], rng.normal(size=3)
    loss, apart = problem.losses[1], [co.Problem(t, limits, data=data).losses[1] for t in terms]
    assert_allclose(loss.value(x.value), sum(terms).value)
    assert_allclose(loss.gradient(x.value), sum(each.gradient(x.value) for each in apart))
    assert np.linalg.norm(loss.gradient(problem.domain.project(x.value))) <= loss.lipschitz
    assert loss.lipschitz <= sum(each.lipschitz for each in apart) * (1 + 1e-12)
    minimum = cp.Problem(cp.Minimize(sum(terms)), limits).solve(cp.CLARABEL)
    assert_allclose(problem.dynamic_comparator.upper[1], minimum, rtol=1e-6)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_the_largest_absolute_value_is_one_node(axis, rng):
    X, Y = cp.Variable((3, 4)), cp.Parameter((3, 4))
    X.value, Y.value, weights = *rng.normal(size=(2, 3, 4)), rng.random({0: 4, 1: 3}.get(axis, ()))
    loss = cp.sum(cp.multiply(weights, cp.max(cp.abs(X - Y), axis=axis)))
    problem = co.Problem(loss, data={Y: Y.value[None]})
    assert len(problem._template.data_blocks[0].program.nodes) == 1
    assert_allclose(problem.losses[0].value(X.value), loss.value)
    assert_allclose(problem.losses[0].gradient(X.value).ravel("F"), loss.grad[X].toarray()[:, 0])
