"""Every atom's value, derivatives and minimum, against CVXPY and finite differences."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.atoms.atom import Atom
from support.catalogue import ATOMS, OF_SYMMETRIC, atom_case
from support.oracles import assert_derivatives, cvxpy_minimum, cvxpy_value, like

import cvxonline as co
from cvxonline.declaration.graphs import GRAPHS
from cvxonline.declaration.trees import nodes
from cvxonline.losses.rules import REFUSALS, RULES

pytestmark = pytest.mark.oldest

BASES = ("Wrap", "LogicExpression", "_NaryLogicExpression")


def concrete_atoms(base=Atom):
    for atom in base.__subclasses__():
        if atom.__module__.startswith("cvxpy"):
            yield atom
            yield from concrete_atoms(atom)


def test_every_atom_has_a_rule_or_a_reason():
    is_base = lambda atom: atom.__abstractmethods__ or atom.__name__ in BASES  # noqa: E731
    missing = {atom for atom in concrete_atoms() if not is_base(atom)} - {
        *RULES,
        *REFUSALS,
        *GRAPHS,
    }
    assert not sorted(atom.__name__ for atom in missing)


@pytest.mark.skipif(not hasattr(cp, "RSOC"), reason="the catalogue is shorter on CVXPY 1.9")
def test_the_catalogue_uses_every_nonlinear_rule(rng):
    used = {type(node) for name in ATOMS for node in nodes([atom_case(name, rng)[1]])}
    nonlinear = {
        a for a in RULES if a.__module__.startswith("cvxpy") and ".affine." not in a.__module__
    }
    assert not nonlinear - used


@pytest.mark.parametrize("name", ATOMS)
def test_value_and_derivatives(name, rng):
    x, expression, draw = atom_case(name, rng)
    loss = co.Problem(expression).losses[0]
    for _ in range(3):
        point = draw()
        assert loss.value(point) == pytest.approx(cvxpy_value(expression, x, point), rel=1e-10)
        assert_derivatives(loss, point, like(x, rng))


@pytest.mark.parametrize("name", ATOMS)
def test_subgradient_inequality_at_ties(name, rng):
    x, expression, draw = atom_case(name, rng)
    loss = co.Problem(expression).losses[0]
    tied = np.eye(3) if name in OF_SYMMETRIC else np.ones(x.shape)
    for point in (tied, 0.7 * tied):
        value, gradient = loss.value(point), loss.gradient(point)
        for other in (point + share * (draw() - point) for share in (1, 1, 1, 1e-2, 1e-2, 1e-2)):
            assert loss.value(other) >= value + np.vdot(gradient, other - point) - 1e-10


@pytest.mark.parametrize("name", ATOMS)
def test_minimum_in_each_round(name, rng):
    x, expression, _ = atom_case(name, rng)
    tilt, tilts = cp.Parameter(x.shape), rng.normal(size=(2, *x.shape))
    if name in OF_SYMMETRIC:
        constraints = [x >> 0.1 * np.eye(3), cp.trace(x) <= 5]
    else:
        constraints = [x >= 0.1, x <= 2]
    expression = expression + cp.sum(cp.multiply(tilt, x))
    problem = co.Problem(expression, constraints, data={tilt: tilts})
    best = problem.dynamic_comparator
    for t in range(2):
        tilt.value = tilts[t]
        if name not in ("real", "rel_entr"):  # CVXPY evaluates these two, but cannot solve them.
            assert best.upper[t] == pytest.approx(
                cvxpy_minimum(expression, constraints), rel=2e-6, abs=2e-6
            )
        assert problem.losses[t].value(best.points[t]) == pytest.approx(best.upper[t], abs=1e-9)
    np.testing.assert_allclose(best.lower, best.upper, rtol=1e-7, atol=1e-7)
    assert problem.static_comparator.lower == pytest.approx(
        problem.static_comparator.upper, rel=1e-7, abs=1e-7
    )
    assert problem.static_comparator.upper >= best.lower.sum()
