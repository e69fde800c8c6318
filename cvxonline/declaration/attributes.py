"""Holding data to the attributes of its parameter, on which convexity rests."""

from __future__ import annotations

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxonline.core.arrays import DenseOrSparse
from cvxonline.core.primitives import Array

# Relative to the round's largest entry, so that the check does not depend on the units.
_ROUNDING = 1e-7


def broken_attribute(parameter: cp.Parameter, rounds: DenseOrSparse) -> tuple[int, str] | None:
    """The first round that breaks an attribute of the parameter and how, or None."""
    for attribute, setting in parameter.attributes.items():
        if setting is False or setting is None or not parameter.size:
            continue
        if sp.issparse(rounds) and attribute in ("nonneg", "nonpos"):
            sign = 1.0 if attribute == "nonneg" else -1.0
            broken = (sign * rounds).min(axis=1).toarray().ravel() < 0
        else:
            dense = rounds.toarray() if sp.issparse(rounds) else rounds
            faults = _faults(parameter, attribute, dense.reshape(-1, *parameter.shape))
            broken = faults.reshape(len(faults), -1).any(axis=1)
        if broken.any():
            return int(broken.argmax()), f"breaks the parameter's `{attribute}` attribute"
    return None


def asymmetric_entries(matrices: Array) -> Array:
    """Where matrices differ from their transposes, beside the sizes of that row and column."""
    sizes = np.sqrt(np.maximum(np.abs(matrices), np.abs(matrices.mT)).max(axis=-1, keepdims=True))
    return np.abs(matrices - matrices.mT) > _ROUNDING * sizes * sizes.mT


def _slack(matrices: Array) -> Array:
    return _ROUNDING * np.abs(matrices).max(axis=(-1, -2), keepdims=True)


def _faults(parameter: cp.Parameter, attribute: str, values: Array) -> Array:
    match attribute:
        case "nonneg" | "pos":
            return values < 0 if attribute == "nonneg" else values <= 0
        case "nonpos" | "neg":
            return values > 0 if attribute == "nonpos" else values >= 0
        case "boolean" | "integer" if parameter.attributes[attribute] is True:
            return values != np.round(np.clip(values, 0, 1) if attribute == "boolean" else values)
        case "diag":
            return values * (1 - np.eye(values.shape[-1])) != 0
        case "sparsity":
            outside = np.ones(parameter.shape)
            outside[tuple(parameter.sparse_idx)] = 0
            return values * outside != 0
        case "bounds" if not any(isinstance(end, cp.Expression) for end in parameter.bounds):
            return (values < parameter.bounds[0]) | (values > parameter.bounds[1])
        case "symmetric" | "PSD" | "NSD":
            faults = np.abs(values - values.mT) > _slack(values)
            if attribute != "symmetric":
                spectrum = np.linalg.eigvalsh(values if attribute == "PSD" else -values)
                faults |= spectrum[..., :1, None] < -_slack(values)
            return faults
    return np.zeros(len(values), dtype=bool)
