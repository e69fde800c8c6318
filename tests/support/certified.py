"""Small problems to certify, and learners broken on purpose."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

import cvxonline as co

NA = "not applicable"


def check(result, theorem):
    (found,) = (each for each in result.certificate.checks if each.theorem == theorem)
    return found


def stream(loss, rows, limits=lambda x: [cp.norm(x) <= 1], size=2, **options):
    x, c = cp.Variable(size), cp.Parameter(np.shape(rows)[1:])
    return co.Problem(loss(x, c), limits(x), data={c: np.asarray(rows, dtype=float)}, **options)


def distance(x, c):
    return cp.sum_squares(x - c) / 2


def barrier_loss(x, c):
    return c @ x - cp.sum(cp.log(x))


def free(x):
    return []


def circling(rounds=60, speed=0.01, radius=0.6):
    angles = speed * np.arange(rounds)
    return radius * np.c_[np.cos(angles), np.sin(angles)]


def broken(base, fault):
    """The learner with its bookkeeping intact, but with a wrong next decision."""

    @dataclass(frozen=True)
    class Broken(base):
        def update(self, state, loss, context):
            if fault == "skips the projection":
                new = base.update(self, state, loss, context)
                return new._replace(x=state.x - new.step * loss.gradient(state.x))
            new = base.update(self, state, loss, context)
            away = context.domain.project(2 * state.x - new.x)
            return new._replace(x=state.x if fault == "never moves" else away)

    return Broken
