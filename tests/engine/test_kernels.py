"""Each Numba kernel against its NumPy twin."""

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from cvxonline.core import primitives as p
from cvxonline.core.settings import scheduled
from cvxonline.core.sparse import Sparse, sparse_matmul, sparse_matvec
from cvxonline.engine.numba.kernels import KERNELS

rng = np.random.default_rng(0)
v, M, N = rng.normal(size=4), rng.normal(size=(3, 4)), rng.normal(size=(4, 4))
LARGE, SPARSE = rng.normal(size=(20, 20)), Sparse.of(sp.csr_array(M * (M > 0)))
# Long enough for several gaps of Shell's sort, and with ties.
TIED = rng.integers(5, size=(2, 50)).astype(float)
CASES = {
    p.dot: [(v, v), (M, v), (v, M), (M, M)],
    p.norm: [(v,), (M,)],
    p.matvec: [(M, v), (N, M)],
    p.vecmat: [(v, N), (M, N)],
    p.matmul: [(M, N), (LARGE, LARGE)],
    p.transpose: [(M,)],
    p.solve: [(N, v)],
    p.solve_definite: [(N @ N.T, v, 1e-12), (M.T @ M, v, 1e-9), (-N @ N.T, v, 1e-12)],
    p.set_row: [(M, 1, v)],
    p.outer: [(v, v), (M, M)],
    p.diagonal: [(v,), (M,)],
    p.scale_rows: [(v, N)],
    p.split: [(v, 2)],
    p.join: [(M,)],
    p.total: [(v,), (M,)],
    p.largest: [(v,), (M,), (np.array([1.0, np.nan, 2.0]),)],
    p.descending: [(v,), (TIED,)],
    p.running_total: [(v,), (M,)],
    p.mark_largest: [(v,), (TIED,)],
    p.by_rank: [(TIED, np.arange(50.0)[None])],
    p.apply_blocks: [(M.reshape(2, 3, 2), N)],
    p.as_blocks: [(M,)],
    sparse_matvec: [(SPARSE, v)],
    sparse_matmul: [(SPARSE, N)],
    scheduled: [(None, 2, 0.5), (3, 2, 0.5), (v, 2, 0.5)],
}


def compiled(primitive):
    return numba.njit(lambda *arguments: primitive(*arguments))


def test_every_kernel_has_a_case():
    assert set(CASES) == KERNELS


@pytest.mark.parametrize("primitive", CASES, ids=lambda each: each.__name__)
def test_a_kernel_is_its_twin(primitive):
    kernel = compiled(primitive)
    for case in CASES[primitive]:
        answers = []
        for function in (kernel, primitive):
            given = [each.copy() if isinstance(each, np.ndarray) else each for each in case]
            answer = function(*given)
            answers.append(given[0] if answer is None else answer)
        assert np.shape(answers[0]) == np.shape(answers[1])
        assert_allclose(*answers, rtol=1e-10, atol=1e-13)


def test_a_kernel_refuses_shapes_that_do_not_match():
    with pytest.raises(ValueError, match="shapes do not match"):
        compiled(p.matvec)(M, v[:3])
