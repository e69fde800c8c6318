from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import cvxonline as co
from cvxonline.core.threads import threads_for


def blas_threads():
    return max(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2, "blas"):
        if not threadpool_info() or blas_threads() < 2:
            pytest.skip("This BLAS has no threads to limit.")
        yield


@pytest.mark.parametrize(("dimension", "most"), [(3, 1), (1001, 2)])
def test_only_a_small_run_has_one_thread_and_the_users_limit_comes_back(dimension, most):
    seen = set()

    @dataclass(frozen=True)
    class Watcher(co.OGD):
        def update(self, *arguments):
            seen.add(blas_threads())
            return super().update(*arguments)

    x, target = cp.Variable(dimension), cp.Parameter(dimension)
    problem = co.Problem(cp.sum_squares(x - target), data={target: np.ones((2, dimension))})
    problem.run(Watcher(step=0.1))
    assert seen == {most}
    assert blas_threads() == 2


def test_the_limit_lasts_until_the_last_of_two_overlapping_runs_is_done():
    first, second = threads_for(3), threads_for(3)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert blas_threads() == 1
    second.__exit__(None, None, None)
    assert blas_threads() == 2
