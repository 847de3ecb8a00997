"""The standardised columns on which a model is fitted, and the way back to the user's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from jaxglm.core.likelihood import Objective
from jaxglm.model import rank
from jaxglm.runtime.matrix import TiledMatrix, take_rows
from jaxglm.runtime.tiles import Tiling

_SAMPLE_ROWS = 1024
#: By bytes per value: columns whose remainders are smaller than this cost the Hessian too many digits.
_WELL_SEPARATED = {8: 1e-3, 4: 1e-1}
#: By bytes per value: remainders smaller than this are rounding.
_RESOLUTION = {8: 1e-12, 4: 3e-7}


class ColumnGroup(NamedTuple):
    """The columns of one formula, which must not repeat each other."""

    columns: np.ndarray
    constant: bool  # nor a constant
    mixable: list[np.ndarray]  # sets of columns whose coefficients are tied in the same way

    @property
    def places(self) -> np.ndarray:
        """Among [1, columns]."""
        return np.r_[0, 1 + self.columns][int(not self.constant) :]


@dataclass(frozen=True)
class Basis:
    """Standardised columns are (x - centre) / scale, times `mixing` where the columns are nearly collinear."""

    centre: np.ndarray
    scale: np.ndarray
    aliased: np.ndarray
    mixing: np.ndarray | None = None
    relations: np.ndarray | None = None  # combinations of [1, (x - centre) / scale] that are zero in every fitted row

    @classmethod
    def identity(cls, aliased: np.ndarray) -> "Basis":
        return cls(np.zeros(len(aliased)), np.ones(len(aliased)), aliased)

    @classmethod
    @np.errstate(all="ignore")  # values that overflow are refused next
    def of_sample(cls, X: Any, used: np.ndarray, centred: np.ndarray) -> tuple["Basis", np.ndarray]:
        """A centre and a scale that outliers cannot move, from a sample of the rows; and that sample, standardised."""
        size = max(_SAMPLE_ROWS, 2 * X.shape[1])
        rows = np.arange(len(used)) if len(used) <= size else np.linspace(0, len(used) - 1, size).astype(int)
        rows = rows[used[rows]]
        if len(rows) < size / 4:
            rows = np.flatnonzero(used)[:: max(1, np.count_nonzero(used) // size)]
        sample = take_rows(X, rows).astype(np.float64)
        sample = np.ascontiguousarray(sample[np.isfinite(sample).all(axis=1)].T)
        sample = sample if sample.size else np.zeros((X.shape[1], 1))
        few = sample[:, :: max(1, sample.shape[1] // _SAMPLE_ROWS)]
        centre = np.sort(few)[:, few.shape[1] // 2] * centred
        distances = np.sort(np.abs(few - centre[:, None]))
        # The median of the distances that are not zero, which is 1 for any dummy.
        middle = (np.count_nonzero(distances == 0, axis=1) + few.shape[1] - 1) // 2
        spread = distances[np.arange(len(sample)), middle]
        constant = spread == 0
        for column in np.flatnonzero(constant):
            away = np.abs(np.asarray(X[:, column], np.float64) - centre[column])
            spread[column] = away.max(where=used & np.isfinite(away), initial=0) or 1
        scale = 2.0 ** np.ceil(np.log2(spread))  # a power of two rounds nothing
        # The centre is saved with a model, so it should not be some row's own value.
        centre = np.where(constant, centre, np.rint(64 * centre / scale) * (scale / 64))
        return cls(centre, scale, np.zeros(len(sample), bool)), (sample - centre[:, None]) / scale[:, None]

    def conditioned(
        self, matrix: TiledMatrix, sample: np.ndarray | None, used: np.ndarray, groups: Sequence[ColumnGroup]
    ) -> "Basis":
        """Find the aliased columns, and make nearly collinear ones orthogonal. Healthy data only pay for the sample."""
        size, precision = matrix.n_columns, matrix.tiling.placement.dtype.itemsize
        doubtful = groups if sample is None else doubtful_groups(sample, groups, precision)
        if doubtful and (sample is None or len(used) > sample.shape[1]):
            gram = rank.unit_row_gram(matrix, used)
            doubtful = [
                group for group in doubtful if not _well_separated(gram[group.places][:, group.places], precision)
            ]
        if not doubtful:
            return self
        whole = rank.triangle_of((rank.unit_rows(block[:, used[span]]) for span, block in matrix.stretches()), size + 1)
        raw_lengths = np.linalg.norm(whole + np.outer(whole[:, 0], np.r_[0, self.centre / self.scale]), axis=0)
        aliased, relations = np.zeros(size + 1, bool), np.zeros((size + 1, size + 1))
        shift, mixing = np.zeros(size), np.eye(size)
        for group in doubtful:
            places = group.places
            found = rank.find_rank(rank.triangle_among(whole, places), raw_lengths[places], _RESOLUTION[precision])
            aliased[places], relations[np.ix_(places, places[found.aliased])] = found.aliased, found.relations
            if not _well_separated(found.triangle.T @ found.triangle, precision):
                for alike in group.mixable:
                    kept = alike[~aliased[1 + alike]]
                    shift[kept], mixing[np.ix_(kept, kept)] = _orthogonalising(whole, kept, group.constant)
        relations = relations[:, aliased]
        relations[0] += shift @ relations[1:]
        basis = replace(self, aliased=aliased[1:], relations=relations if aliased.any() else None)
        if not shift.any() and np.array_equal(mixing, np.eye(size)):
            return basis
        return replace(basis, centre=self.centre + shift * self.scale, mixing=mixing)

    def standardised(self, X: Any, tiling: Tiling) -> TiledMatrix:
        """On the device. Mixing starts again from `X`, as it would blow up the rounding of float32 tiles."""
        if self.mixing is None:
            return TiledMatrix.load(X, tiling, self.centre, self.scale)
        size = len(self.centre)
        return TiledMatrix.load_from_host(
            lambda span: self.standardise(take_rows(X, span)).T, tiling, np.zeros(size), np.ones(size)
        )

    @np.errstate(invalid="ignore", over="ignore")
    def standardise(self, X: np.ndarray) -> np.ndarray:
        """From the user's (rows, columns) to standardised (columns, rows)."""
        scaled = (X - self.centre) / self.scale
        return (scaled if self.mixing is None else scaled @ self.mixing).T

    def unscaled(self, block: np.ndarray) -> np.ndarray:
        """From centred and scaled (columns, rows) to the user's (rows, columns)."""
        return block.T * self.scale + self.centre

    def breaks_relations(self, X: Any) -> Any:
        """The rows in which an aliased column does not follow the others as it did in fitting."""
        if self.relations is None:
            return np.zeros(len(X), bool)
        design = np.column_stack([np.ones(len(X)), (np.asarray(X) - self.centre) / self.scale])
        return (np.abs(design @ self.relations) > 1e-5 * (1 + np.abs(design) @ np.abs(self.relations))).any(axis=1)

    def to_user(self, objective: Objective, params: np.ndarray) -> np.ndarray:
        """Coefficients for the user's columns. Further axes carry over."""
        layout = objective.layout
        if self.mixing is not None:
            intercepts, slopes = layout.split(params)
            params = layout.join(intercepts, np.tensordot(self.mixing, slopes, 1))
        return layout.unstandardise(params, self.centre, self.scale, objective.ties)

    def cov_to_user(self, objective: Objective, cov: np.ndarray) -> np.ndarray:
        """Further axes carry over."""
        cov = self.to_user(objective, self.to_user(objective, cov).swapaxes(0, 1))
        return (cov + cov.swapaxes(0, 1)) / 2

    def undetermined(self, expected: np.ndarray) -> tuple[Any, Any]:
        """The columns in a relation that was not `expected`; and those of them whose relation has a constant."""
        relations = np.zeros((1 + len(expected), 0)) if self.relations is None else self.relations
        relations = relations[:, ~expected[self.aliased]]
        slopes = np.where(np.abs(relations[1:]) > 1e-7, relations[1:], 0)
        shifts = slopes * (self.centre / self.scale)[:, None]
        constant = np.abs(relations[0] - shifts.sum(axis=0)) > 1e-7 * (1 + np.abs(shifts).sum(axis=0))
        return slopes.any(axis=1), slopes[:, constant].any(axis=1)

    def from_user(self, objective: Objective, params: np.ndarray) -> np.ndarray:
        """The inverse of `to_user`."""
        layout = objective.layout
        params = layout.unstandardise(params, -self.centre / self.scale, 1 / self.scale, objective.ties)
        intercepts, slopes = layout.split(params)
        return layout.join(
            intercepts, slopes if self.mixing is None else np.tensordot(np.linalg.inv(self.mixing), slopes, 1)
        )


@np.errstate(all="ignore")
def doubtful_groups(sample: np.ndarray, groups: Sequence[ColumnGroup], precision: int) -> list[ColumnGroup]:
    """The others have full rank in the sample, with room to spare, and so in all the rows. `precision` is in bytes."""
    rows = rank.unit_rows(sample)
    gram = rows.T @ rows if groups else rows
    return [group for group in groups if not _well_separated(gram[group.places][:, group.places], precision)]


def _orthogonalising(triangle: np.ndarray, columns: np.ndarray, constant: bool) -> tuple[Any, Any]:
    """A shift and a mixing of the `columns`, from the triangle of [1, all columns]."""
    if not len(columns):
        return 0, 0
    first = int(constant)
    triangle = rank.triangle_among(triangle, np.r_[[0] * first, 1 + columns].astype(int))
    mixing = linalg.solve_triangular(triangle[first:, first:] / abs(triangle[0, 0]), np.eye(len(columns)))
    return triangle[0, first:] / triangle[0, 0] * constant, mixing


def _well_separated(gram: np.ndarray, precision: int) -> bool:
    return not len(gram) or rank.smallest_remainder(gram) > _WELL_SEPARATED[precision]
