"""Linear predictors and probabilities for rows on the user's scale, as (splits or levels, rows)."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxglm.core.derivatives import crossing_rows
from jaxglm.core.layout import Layout, crosses
from jaxglm.errors import DataError
from jaxglm.model import margins
from jaxglm.model.estimate import Estimate
from jaxglm.model.model import Model
from jaxglm.model.separation import Limit
from jaxglm.runtime.matrix import take_rows, times_matrix
from jaxglm.runtime.placement import Placement, compiled
from jaxglm.runtime.tiles import map_rows

_BLOCK_VALUES = 2**22
_HUGE = 1e100


def link(model: Model, estimate: Estimate, X: Any, offset: np.ndarray | None) -> np.ndarray:
    z = _finite_part(model, estimate, X, offset)
    if estimate.limit is None:
        return z
    signs = np.full(z.shape, np.nan)
    for thorough, (target, loading) in itertools.product((False, True), zip(signs, np.eye(len(z)), strict=True)):
        _find_signs(target, np.isfinite(z[0]), model, estimate.limit, loading, X, thorough)
    return np.where(signs == 0, z, np.where(signs == 0, 1, signs) * np.inf)


def fitted(model: Model, estimate: Estimate, X: Any, offset: np.ndarray | None, first: int = 0) -> np.ndarray:
    """The probabilities of the levels from `first` on, or a numeric response's mean."""
    layout, placement = model.layout, model.placement
    if estimate.limit is None:
        return fitted_at(layout, _finite_part(model, estimate, X, offset), placement, first)
    if layout.family.splits_stand_alone and not margins.is_single_peaked(layout):
        z = link(model, estimate, X, offset)
        # Two infinite ends leave a level between them undefined, where two huge ones leave it empty.
        return fitted_at(layout, z if layout.family.numeric else z.clip(-_HUGE, _HUGE), placement, first)
    z = _finite_part(model, estimate, X, offset)
    possible, undecided = _survivors(model, estimate.limit, X, np.isfinite(z[0]))
    return np.where(undecided[first:], np.nan, fitted_at(layout, z, placement, first, possible))


def fitted_at(layout: Layout, z: np.ndarray, placement: Placement, first: int = 0, possible: Any = None) -> np.ndarray:
    values_per_row = 4 * (layout.n_intercepts + 1) * (1 if possible is None else layout.predictors_per_row)
    values = map_rows(compiled(_fitted_from, layout, first), values_per_row, placement, z, possible)
    if np.isnan(z[0]).any():
        values[:, np.isnan(z).all(axis=0)] = np.nan
    return values


def _fitted_from(layout: Layout, first: int, z: Any, possible: Any) -> Any:
    return layout.fitted(z, possible)[first:]


def fitted_rows(model: Model) -> tuple[np.ndarray, np.ndarray | None]:
    """The matrix and the offset of the rows used."""
    rows, offset = model.problem.used_rows, model.problem.offset
    return model.loaded.user_rows(rows), None if offset is None else offset[rows]


def fitted_blocks(model: Model) -> Iterator[tuple[slice, np.ndarray, np.ndarray | None]]:
    """`fitted_rows` in blocks, each after its place among the rows used, so that memory stays bounded."""
    used, offset = model.problem.used_rows, model.problem.offset
    step = max(1, _BLOCK_VALUES // (len(model.design.columns) + model.layout.n_intercepts))
    for span in (slice(start, start + step) for start in range(0, len(used), step)):
        yield span, model.loaded.user_rows(used[span]), None if offset is None else offset[used[span]]


def count_crossing(model: Model, estimate: Estimate) -> int:
    if estimate.limit is None:
        return int(model.problem.total(crossing_rows, estimate.params))
    return int(crosses(link(model, estimate, *fitted_rows(model))).sum())


def refuse_infinite(columns: list[str], X: np.ndarray) -> None:
    if (infinite := np.isinf(X).any(axis=0)).any():
        raise DataError(f"{columns[infinite.argmax()]!r} holds an infinite value. Make it NaN or finite.")


def _finite_part(model: Model, estimate: Estimate, X: Any, offset: np.ndarray | None) -> np.ndarray:
    """z at every split, which is NaN in rows with a missing value."""
    layout, problem = model.layout, model.problem
    intercepts, slopes = layout.split(problem.untied(model.basis.to_user(problem, estimate.params)))
    eta = times_matrix(slopes.T, X)
    if not np.isfinite(eta).all():
        suspect = np.flatnonzero(~np.isfinite(eta).all(axis=0))
        refuse_infinite(model.design.columns, take_rows(X, suspect))
        eta[:, suspect] = np.nan
    with np.errstate(over="ignore", invalid="ignore"):
        return layout.link(intercepts, layout.with_offset(eta, offset))


def _find_signs(
    signs: np.ndarray, wanted: np.ndarray, model: Model, limit: Limit, loading: np.ndarray, X: Any, thorough: bool
) -> None:
    """In the `wanted` rows that are still NaN, fill in where `loading` times z goes in the limit."""
    rows, step = np.flatnonzero(wanted & np.isnan(signs)), max(1, _BLOCK_VALUES // len(model.problem.free))
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        block, loadings = model.basis.standardise(take_rows(X, part)), np.outer(loading, np.ones(len(part)))
        signs[part] = limit.signs(margins.functionals(model.problem, loadings, block), thorough)


def _survivors(model: Model, limit: Limit, X: Any, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The levels that no other outscores in the limit, and those of them whose probability has no single limit."""
    levels, ordinal = range(model.layout.n_levels), margins.is_single_peaked(model.layout)
    pairs = list(itertools.pairwise(levels) if ordinal else itertools.combinations(levels, 2))
    scores = margins.score_matrix(model.layout)
    signs, possible = np.full((len(pairs), len(known)), np.nan), np.ones((len(levels), len(known)), bool)
    for thorough, ((j, k), sign) in itertools.product((False, True), zip(pairs, signs, strict=True)):
        _find_signs(sign, known & (possible[j] | possible[k]), model, limit, scores[j] - scores[k], X, thorough)
        # With ordered levels, all that lie beyond an outscored one are outscored too.
        possible[0 if ordinal else j : j + 1] &= sign != -1
        possible[k : None if ordinal else k + 1] &= sign != 1
    first, second = np.transpose(pairs)
    open_rows = (np.isnan(signs) & possible[first] & possible[second]).any(axis=0)
    return possible, possible & open_rows
