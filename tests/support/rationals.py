"""Matrices of exact fractions, and changes of units that round nothing."""

from fractions import Fraction

import numpy as np
from flint import fmpq, fmpq_mat


def exactly(matrix):
    entries = [fmpq(*Fraction(each).as_integer_ratio()) for each in np.ravel(matrix).tolist()]
    return fmpq_mat(*np.shape(matrix), entries)


def units(rng, count):
    return 2.0 ** rng.integers(-30, 31, count)
