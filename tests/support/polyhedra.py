"""Random polyhedra in any units, and their exact answers by trying every active set."""

from itertools import combinations

import cvxpy as cp
import numpy as np
from flint import fmpq, fmpq_mat

import cvxonline as co

KINDS = ("polytope", "boxed", "slice", "open", "flat", "affine", "halfspace", "cone")


def exact(array):
    array = np.array(array, dtype=float, ndmin=2)
    return fmpq_mat(
        *array.shape, [fmpq(*each.as_integer_ratio()) for each in array.ravel().tolist()]
    )


def floats(matrix):
    return np.array([int(each.p) / int(each.q) for each in matrix.entries()])


class Draw:
    """matrix @ x <= ends for x = units * (z + offsets), where z has a set of unit size.

    Its numbers are short enough that no unit or offset rounds them.
    """

    def __init__(self, rng, kind, dimension=3, spread=30, offset=False, idle=None):
        def short(*shape):
            return rng.integers(1, 64, shape) * rng.choice([-1, 1], shape) / 32

        axes, row = np.eye(dimension), short(1, dimension)
        plane, box, many = np.r_[row, -row], np.r_[axes, -axes], short(dimension + 1, dimension)
        many[-1] = -many[:-1].sum(axis=0)
        sparse = many * (rng.random(many.shape) < 0.7)
        self.plain, flat = {
            "polytope": (np.r_[many, row], 0),
            "boxed": (np.r_[sparse, box], 0),
            "slice": (np.r_[plane, box], 2 * rng.integers(2)),
            "open": (np.r_[sparse[:2], -axes], 0),
            "flat": (np.r_[plane, many[:2], box], 2),
            "affine": (np.r_[many[:2], -many[:2]], 4),
            "halfspace": (row, 0),
            "cone": (sparse[:-1], dimension),
        }[kind]
        self.rooms = np.abs(short(len(self.plain))) * (np.arange(len(self.plain)) >= flat)
        self.units = 2.0 ** rng.integers(-spread, spread + 1, dimension)
        self.offsets = 1.7e9 * offset * (np.arange(dimension) == 0)
        scales = 2.0 ** rng.integers(-spread, spread + 1, len(self.plain))
        self.matrix = scales[:, None] * self.plain / self.units
        self.ends = scales * (self.rooms + self.plain @ self.offsets)
        self.x = x = cp.Variable(dimension)
        self.constraints = [self.matrix @ x <= self.ends]
        if idle:
            self.constraints += [cp.abs(x) <= idle * np.maximum(self.units * (1 + self.offsets), 1)]
        self.domain = co.Problem(cp.sum(x), self.constraints).domain._domain

    def point(self, z):
        return self.units * (z + self.offsets)

    def faces(self, sizes):
        for size in sizes:
            for active in map(list, combinations(range(len(self.ends)), size)):
                if np.linalg.matrix_rank(self.plain[active]) == size:
                    yield exact(self.matrix[active]), exact(self.ends[active]).transpose()

    def is_member(self, x):
        excess = exact(self.matrix) * x - exact(self.ends).transpose()
        return all(each <= 0 for each in excess.entries())

    def nearest(self, y, metric=None):
        inverse = exact(np.eye(len(y)) if metric is None else metric).inv()
        if self.is_member(start := exact(y).transpose()):
            return y
        for rows, ends in self.faces(range(1, len(y) + 1)):
            weights = (rows * inverse * rows.transpose()).solve(rows * start - ends)
            x = start - inverse * rows.transpose() * weights
            if all(each >= 0 for each in weights.entries()) and self.is_member(x):
                return floats(x)
        raise AssertionError("no active set is optimal")

    def vertices(self):
        corners = (rows.solve(ends) for rows, ends in self.faces([len(self.units)]))
        return [corner for corner in corners if self.is_member(corner)]
