"""One rule an atom. Importing this package fills the table in `cvxonline.losses.rules`."""

from cvxonline.losses.atoms import (  # noqa: F401
    entropies,
    exponentials,
    extremes,
    linear,
    matrix_pairs,
    norms,
    powers,
    quadratics,
    refused,
    spectral,
)
