"""The standardised columns on which a model is fitted, and the way back to the user's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from jaxglm.core.layout import Layout
from jaxglm.model import rank
from jaxglm.runtime.matrix import TiledMatrix, take_rows

_SAMPLE_ROWS = 1024
#: By bytes per value: columns whose remainders are smaller than this cost the Hessian too many digits.
_WELL_SEPARATED = {8: 1e-3, 4: 1e-1}
#: By bytes per value: remainders smaller than this are rounding.
_RESOLUTION = {8: 1e-12, 4: 3e-7}


@dataclass(frozen=True)
class Basis:
    """Standardised columns are (x - centre) / scale, times `mixing` where the columns are nearly collinear."""

    centre: np.ndarray
    scale: np.ndarray
    aliased: np.ndarray
    mixing: np.ndarray | None = None
    relations: np.ndarray | None = None  # combinations of [1, (x - centre) / scale] that are zero in every fitted row

    @classmethod
    @np.errstate(all="ignore")  # values that overflow are refused next
    def of_sample(cls, X: Any, used: np.ndarray, intercept: bool) -> tuple["Basis", np.ndarray]:
        """A centre and a scale that outliers cannot move, from a sample of the rows; and that sample, standardised."""
        size = max(_SAMPLE_ROWS, 4 * X.shape[1])
        rows = np.arange(len(used)) if len(used) <= size else np.linspace(0, len(used) - 1, size).astype(int)
        rows = rows[used[rows]]
        if len(rows) < size / 4:
            rows = np.flatnonzero(used)[:: max(1, np.count_nonzero(used) // size)]
        sample = take_rows(X, rows).astype(np.float64)
        sample = np.ascontiguousarray(sample[np.isfinite(sample).all(axis=1)].T)
        sample = sample if sample.size else np.zeros((X.shape[1], 1))
        centre = np.sort(sample)[:, sample.shape[1] // 2] * intercept
        distances = np.sort(np.abs(sample - centre[:, None]))
        # The median of the distances that are not zero, which is 1 for any dummy.
        middle = (np.count_nonzero(distances == 0, axis=1) + sample.shape[1] - 1) // 2
        spread = distances[np.arange(len(sample)), middle]
        for column in np.flatnonzero(spread == 0):
            away = np.abs(np.asarray(X[:, column], np.float64) - centre[column])
            spread[column] = away.max(where=used & np.isfinite(away), initial=0) or 1
        scale = 2.0 ** np.ceil(np.log2(spread))  # a power of two rounds nothing
        return cls(centre, scale, np.zeros(len(sample), bool)), (sample - centre[:, None]) / scale[:, None]

    def conditioned(
        self, matrix: TiledMatrix, sample: np.ndarray, used: np.ndarray, intercept: bool
    ) -> tuple["Basis", TiledMatrix]:
        """Find the aliased columns, and make nearly collinear ones orthogonal. Healthy data only pay for the sample."""
        first, precision = int(not intercept), matrix.tiling.placement.dtype.itemsize

        if sample_has_full_rank(sample, intercept, precision):
            return self, matrix
        if len(used) > sample.shape[1] and _well_separated(rank.unit_row_gram(matrix, used)[first:, first:], precision):
            return self, matrix
        blocks = (rank.unit_rows(block[:, used[span]])[:, first:] for span, block in matrix.stretches())
        triangle = rank.triangle_of(blocks, matrix.n_columns + intercept)
        uncentred = triangle + np.outer(triangle[:, 0], np.r_[0, self.centre / self.scale][first:])
        found = rank.find_rank(triangle, np.linalg.norm(uncentred, axis=0), _RESOLUTION[precision])
        aliased = found.aliased[int(intercept) :]
        relations = np.vstack([np.zeros((first, aliased.sum())), found.relations]) if aliased.any() else None
        if _well_separated(found.triangle.T @ found.triangle, precision):
            return replace(self, aliased=aliased, relations=relations), matrix

        kept, shift, mixing = np.flatnonzero(~aliased), np.zeros(len(aliased)), np.eye(len(aliased))
        if intercept:
            shift[kept] = found.triangle[0, 1:] / found.triangle[0, 0]
        root = found.triangle[int(intercept) :, int(intercept) :] / abs(found.triangle[0, 0])
        mixing[np.ix_(kept, kept)] = linalg.solve_triangular(root, np.eye(len(kept)))
        if relations is not None:
            relations[0] += shift @ relations[1:]
        mixed = Basis(self.centre + shift * self.scale, self.scale, aliased, mixing, relations)
        return mixed, matrix.transformed(shift, mixing)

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

    def to_user(self, layout: Layout, params: np.ndarray) -> np.ndarray:
        """Parameters for the user's columns. Further axes carry over."""
        if self.mixing is not None:
            intercepts, slopes = layout.split(params)
            params = layout.join(intercepts, np.tensordot(self.mixing, slopes, 1))
        return layout.unstandardise(params, self.centre, self.scale)

    def cov_to_user(self, layout: Layout, cov: np.ndarray) -> np.ndarray:
        """Further axes carry over."""
        cov = self.to_user(layout, self.to_user(layout, cov).swapaxes(0, 1))
        return (cov + cov.swapaxes(0, 1)) / 2

    def undetermined(self, layout: Layout, expected: np.ndarray) -> np.ndarray:
        """The parameters that take part in any relation but those of the columns `expected` to be aliased."""
        relations = np.zeros((1 + len(expected), 0)) if self.relations is None else self.relations
        relations = relations[:, ~expected[self.aliased]]
        slopes = np.where(np.abs(relations[1:]) > 1e-7, relations[1:], 0)
        shifts = slopes * (self.centre / self.scale)[:, None]
        constant = np.abs(relations[0] - shifts.sum(axis=0)) > 1e-7 * (1 + np.abs(shifts).sum(axis=0))
        return layout.per_parameter(constant.any(), slopes.any(axis=1))

    def from_user(self, layout: Layout, params: np.ndarray) -> np.ndarray:
        """The inverse of `to_user`."""
        intercepts, slopes = layout.split(layout.unstandardise(params, -self.centre / self.scale, 1 / self.scale))
        return layout.join(
            intercepts, slopes if self.mixing is None else np.tensordot(np.linalg.inv(self.mixing), slopes, 1)
        )


@np.errstate(all="ignore")
def sample_has_full_rank(sample: np.ndarray, intercept: bool, precision: int) -> bool:
    """If so, with room to spare, then so have all the rows. `precision` is in bytes."""
    rows = rank.unit_rows(sample)[:, int(not intercept) :]
    return _well_separated(rows.T @ rows, precision)


def _well_separated(gram: np.ndarray, precision: int) -> bool:
    return rank.smallest_remainder(gram) > _WELL_SEPARATED[precision]
