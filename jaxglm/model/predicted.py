"""Linear predictors and probabilities for rows on the user's scale, as (splits or levels, rows)."""

import itertools
from typing import Any

import numpy as np

from jaxglm.core.layout import Layout
from jaxglm.errors import DataError
from jaxglm.model import margins
from jaxglm.model.estimate import Estimate
from jaxglm.model.model import Model
from jaxglm.model.separation import Limit
from jaxglm.runtime.matrix import take_rows, times_matrix
from jaxglm.runtime.placement import Placement, compiled
from jaxglm.runtime.tiles import map_rows

_BLOCK_VALUES = 2**22


def link(model: Model, estimate: Estimate, X: Any, offset: np.ndarray | None) -> np.ndarray:
    z = _finite_part(model, estimate, X, offset)
    if estimate.limit is None:
        return z
    signs = _signs(model, estimate.limit, np.eye(len(z)), X, np.isfinite(z[0]))
    return np.where(signs == 0, z, np.where(signs == 0, 1, signs) * np.inf)


def probabilities(model: Model, estimate: Estimate, X: Any, offset: np.ndarray | None) -> np.ndarray:
    z = _finite_part(model, estimate, X, offset)
    if estimate.limit is None:
        return probabilities_at(model.layout, z, model.problem.placement)
    possible, undecided = _survivors(model, estimate.limit, X, np.isfinite(z[0]))
    return np.where(undecided, np.nan, probabilities_at(model.layout, z, model.problem.placement, possible))


def probabilities_at(layout: Layout, z: np.ndarray, placement: Placement, possible: Any = None) -> np.ndarray:
    probs = map_rows(
        compiled(Layout.probs, layout), 4 * layout.n_levels * layout.predictors_per_row, placement, z, possible
    )
    probs[:, np.isnan(z[0])] = np.nan
    return probs


def _finite_part(model: Model, estimate: Estimate, X: Any, offset: np.ndarray | None) -> np.ndarray:
    """z at every split, which is NaN in rows with a missing value."""
    intercepts, slopes = model.layout.split(model.basis.to_user(model.layout, estimate.params))
    eta = times_matrix(slopes.T, X)
    suspect = np.flatnonzero(~np.isfinite(eta).all(axis=0))
    if len(suspect) and (infinite := np.isinf(take_rows(X, suspect)).any(axis=0)).any():
        raise DataError(f"{model.design.columns[infinite.argmax()]!r} holds an infinite value. Make it NaN or finite.")
    eta[:, suspect] = np.nan
    return model.layout.all_predictors(intercepts, eta if offset is None else eta + offset)


def _signs(model: Model, limit: Limit, loadings: np.ndarray, X: Any, known: np.ndarray) -> np.ndarray:
    """Where each of the `loadings` (quantities, splits) times z goes in the limit, as (quantities, rows)."""
    signs = np.full((len(loadings), len(known)), np.nan)
    rows, step = np.flatnonzero(known), max(1, _BLOCK_VALUES // len(model.problem.free))
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        block = model.basis.standardise(take_rows(X, part))
        for target, loading in zip(signs, loadings, strict=True):
            target[part] = limit.signs(margins.functionals(model.layout, np.outer(loading, np.ones(len(part))), block))
    return signs


def _survivors(model: Model, limit: Limit, X: Any, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The levels that no other outscores in the limit, and those of them whose probability has no single limit."""
    levels = range(model.layout.n_levels)
    pairs = list(itertools.pairwise(levels) if model.layout.family.ordinal else itertools.combinations(levels, 2))
    first, second = np.transpose(pairs)
    scores = margins.score_matrix(model.layout)
    signs = _signs(model, limit, scores[first] - scores[second], X, known)
    possible = np.ones((len(levels), len(known)), bool)
    for (j, k), sign in zip(pairs, signs, strict=True):
        possible[j] &= sign != -1
        possible[k] &= sign != 1
    open_rows = (np.isnan(signs) & possible[first] & possible[second]).any(axis=0)
    return possible, possible & open_rows
