"""Guards for the arrays that cross between the library and its user."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from cvxonline.core.primitives import Array

# `scipy.sparse.issparse` tells them apart, which a type checker cannot follow.
DenseOrSparse: TypeAlias = Any
Given = ParamSpec("Given")
Answer = TypeVar("Answer")


def quietly(function: Callable[Given, Answer]) -> Callable[Given, Answer]:
    """Run without NumPy's warnings: infinities are ordinary here, and results are checked."""

    @wraps(function)
    def wrapper(*arguments: Given.args, **keywords: Given.kwargs) -> Answer:
        with np.errstate(all="ignore"):
            return function(*arguments, **keywords)

    return wrapper


def read_only(array: ArrayLike) -> Array:
    """A view that cannot change what the library has worked out."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view
