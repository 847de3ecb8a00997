"""Choosing the standardised columns of a table in memory, so that neither outliers nor collinearity cost digits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxglm.core.standardiser import Standardiser
from jaxglm.engine import rank
from jaxglm.engine.aliasing import Aliasing
from jaxglm.engine.matrix import Matrix, TiledMatrix, furthest_from, take_rows

_SAMPLE_ROWS = 1024
#: By bytes per value: columns whose remainders are smaller than this cost the Hessian too many digits.
_WELL_SEPARATED = {8: 1e-3, 4: 1e-1}
#: By bytes per value: remainders smaller than this are rounding.
_RESOLUTION = {8: 1e-12, 4: 3e-7}


class ColumnGroup(NamedTuple):
    """The columns of one formula, which must not repeat each other."""

    columns: np.ndarray
    constant: bool  # nor a constant
    mixable: list[np.ndarray]  # sets of columns whose coefficients are constrained in the same way

    @property
    def places(self) -> np.ndarray:
        """Among [1, columns]."""
        return np.concatenate([[0], 1 + self.columns])[int(not self.constant) :]


@np.errstate(all="ignore")  # values that overflow are refused next
def from_sample(X: Matrix, used: np.ndarray, centred: np.ndarray) -> tuple[Standardiser, np.ndarray]:
    """A median and a median deviation from a sample of the rows; and that sample, standardised."""
    size = max(_SAMPLE_ROWS, 2 * X.shape[1])
    rows = np.arange(len(used)) if len(used) <= size else np.linspace(0, len(used) - 1, size).astype(int)
    rows = rows[used[rows]]
    if len(rows) < min(size, len(used)) / 4:
        rows = np.flatnonzero(used)[:: max(1, np.count_nonzero(used) // size)]
    sample = take_rows(X, rows).astype(np.float64, copy=False)
    sample = np.ascontiguousarray(sample[np.isfinite(sample).all(axis=1)].T)
    sample = sample if sample.size else np.zeros((X.shape[1], 1))
    few = sample[:, :: max(1, sample.shape[1] // _SAMPLE_ROWS)]
    centre = np.sort(few)[:, few.shape[1] // 2] * centred
    distances = np.sort(np.abs(few - centre[:, None]))
    # The median of the distances that are not zero, which is 1 for any dummy.
    middle = (np.count_nonzero(distances == 0, axis=1) + few.shape[1] - 1) // 2
    spread = distances[np.arange(len(sample)), middle]
    if len(constant := np.flatnonzero(spread == 0)):
        furthest = furthest_from(X, used, constant, centre[constant])
        spread[constant] = np.where(furthest > 0, furthest, 1)
    scale = 2.0 ** np.ceil(np.log2(spread))  # a power of two rounds nothing
    # The centre is saved with a model, so it should not be some row's own value.
    rounded = np.rint(64 * centre / scale) * (scale / 64)
    rounded[constant] = centre[constant]
    standardiser = Standardiser(rounded, scale)
    return standardiser, standardiser.standardise(sample)


def conditioned(
    standardiser: Standardiser,
    matrix: TiledMatrix,
    sample: np.ndarray | None,
    used: np.ndarray,
    groups: Sequence[ColumnGroup],
) -> Aliasing:
    """Find the aliased columns, and make nearly collinear ones orthogonal. Healthy data only pay for the sample."""
    (centre, scale, _), size, precision = standardiser, matrix.n_columns, matrix.tiling.placement.dtype.itemsize
    doubtful = groups if sample is None else doubtful_groups(sample, groups, precision)
    if doubtful and (sample is None or len(used) > sample.shape[1]):
        doubtful = _ill_conditioned(rank.unit_row_gram(matrix, used), doubtful, precision)
    if not doubtful:
        return Aliasing.none(standardiser)
    whole = rank.r_factor_of((rank.unit_rows(values[:, used[rows]]) for rows, values in matrix.on_host()), size + 1)
    raw_lengths = np.linalg.norm(whole + np.outer(whole[:, 0], np.r_[0, centre / scale]), axis=0)
    aliased, relations = np.zeros(size + 1, bool), np.zeros((size + 1, size + 1))
    shift, mixing = np.zeros(size), np.eye(size)
    for group in doubtful:
        places = group.places
        found = rank.find_rank(rank.r_factor_among(whole, places), raw_lengths[places], _RESOLUTION[precision])
        aliased[places], relations[np.ix_(places, places[found.aliased])] = found.aliased, found.relations
        if not _well_separated(found.r_factor.T @ found.r_factor, precision):
            for kept in (alike[~aliased[1 + alike]] for alike in group.mixable):
                if len(kept):
                    shift[kept], mixing[np.ix_(kept, kept)] = _orthogonalising(whole, kept, group.constant)
    relations = relations[:, aliased]
    relations[0] += shift @ relations[1:]
    if shift.any() or not np.array_equal(mixing, np.eye(size)):
        standardiser = Standardiser(centre + shift * scale, scale, mixing)
    return Aliasing(aliased[1:], standardiser, relations if aliased.any() else None)


@np.errstate(all="ignore")
def doubtful_groups(sample: np.ndarray, groups: Sequence[ColumnGroup], precision: int) -> Sequence[ColumnGroup]:
    """The others have full rank in the sample, with room to spare, and so in all the rows. `precision` is in bytes."""
    if not groups:
        return groups
    rows = rank.unit_rows(sample)
    return _ill_conditioned(rows.T @ rows, groups, precision)


def _ill_conditioned(gram: np.ndarray, groups: Sequence[ColumnGroup], precision: int) -> list[ColumnGroup]:
    return [group for group in groups if not _well_separated(gram[group.places][:, group.places], precision)]


def _orthogonalising(r_factor: np.ndarray, columns: np.ndarray, constant: bool) -> tuple[np.ndarray, np.ndarray]:
    """A shift and a mixing of the `columns`, from the R factor of [1, all columns]."""
    first = int(constant)
    r_factor = rank.r_factor_among(r_factor, np.r_[[0] * first, 1 + columns].astype(int))
    mixing = linalg.solve_triangular(r_factor[first:, first:] / abs(r_factor[0, 0]), np.eye(len(columns)))
    return r_factor[0, first:] / r_factor[0, 0] * constant, mixing


def _well_separated(gram: np.ndarray, precision: int) -> bool:
    return not len(gram) or rank.smallest_remainder(gram) > _WELL_SEPARATED[precision]
