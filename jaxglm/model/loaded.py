"""A design's matrix, checked, standardised and placed on the device."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jaxglm.core.derivatives import values_per_row
from jaxglm.core.layout import Layout
from jaxglm.design.design import Design
from jaxglm.design.limits import check_magnitudes
from jaxglm.design.rows import missing_error
from jaxglm.errors import DataError, listing, warn
from jaxglm.indicators import CodedMatrix
from jaxglm.model.basis import Basis, doubtful_groups
from jaxglm.model.options import Options
from jaxglm.model.structure import centred_columns, column_groups, layout_of
from jaxglm.runtime.matrix import TiledMatrix, take_rows
from jaxglm.runtime.placement import Placement
from jaxglm.runtime.tiles import Tiling


@dataclass(frozen=True)
class Loaded:
    design: Design
    basis: Basis
    matrix: TiledMatrix
    #: The same before any mixing. Undoing that would leave rounding noise where a column is constant.
    unmixed: tuple[Basis, TiledMatrix]

    @classmethod
    def of(cls, design: Design, X: Any, n_levels: int, options: Options) -> "Loaded":
        """`n_levels` only sizes the tiles, so it may be a guess."""
        layout = layout_of(design, max(n_levels, 2), options)
        placement = Placement.choose(options.dtype, options.devices, near=X)
        basis, sample = _sampled(design, X)
        matrix = tiled(X, basis, layout, placement)
        design = without_incomplete(design, X, matrix.not_finite, options.missing)
        if not design.selection.used().any():
            gaps = np.isnan(take_rows(X, matrix.not_finite)).any(axis=0)
            raise DataError(
                f"No row is complete. Values are missing in {listing(np.array(design.columns)[gaps].tolist())}."
            )
        conditioned = basis.conditioned(matrix, sample, design.selection.used(), column_groups(design, options))
        mixed = matrix if conditioned.mixing is None else tiled(X, conditioned, layout, placement)
        return cls(design, conditioned, mixed, (basis, matrix))

    def user_rows(self, rows: np.ndarray) -> np.ndarray:
        """The given rows of the matrix, in ascending order, on the user's scale."""
        basis, matrix = self.unmixed
        return basis.unscaled(matrix.take(rows))

    def user_stretches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """All complete rows and their values on the user's scale, a block at a time."""
        basis, matrix = self.unmixed
        for span, block in matrix.stretches():
            rows = np.setdiff1d(np.arange(span.start, span.stop), matrix.not_finite, assume_unique=True)
            if len(rows):
                yield rows, basis.unscaled(block)[rows - span.start]


def tiled(X: Any, basis: Basis, layout: Layout, placement: Placement) -> TiledMatrix:
    n_coded = X.indicators.width if isinstance(X, CodedMatrix) and basis.mixing is None else 0
    corner = layout.n_params(n_coded) ** 2
    return basis.standardised(
        X, Tiling.plan(len(X), X.shape[1] - n_coded, partial(values_per_row, layout), placement, corner)
    )


def basis_of(design: Design, X: np.ndarray, options: Options) -> Basis:
    """The basis of a matrix without missing values. It is only loaded if a sample leaves its rank in doubt."""
    basis, sample = _sampled(design, X)
    if sample is not None and not doubtful_groups(
        sample, column_groups(design, options), np.dtype(np.float64).itemsize
    ):
        return basis
    return Loaded.of(design, X, 2, options).basis


def _sampled(design: Design, X: Any) -> tuple[Basis, np.ndarray | None]:
    """A sample would miss some of a factor's many levels, so it gives none to judge the rank by."""
    if not design.columns and not design.intercept:
        raise DataError("The model has neither an intercept nor a term, so there is nothing to estimate.")
    used, centred = design.selection.used(), centred_columns(design)
    if isinstance(X, CodedMatrix):
        others, sample = Basis.of_sample(X.others, used, X.indicators.others(centred))[0], None
        basis = Basis(
            X.indicators.spliced(others.centre, 0), X.indicators.spliced(others.scale, 1), np.zeros(X.shape[1], bool)
        )
    else:
        basis, sample = Basis.of_sample(X, used, centred)
    check_magnitudes(design.columns, basis.centre, basis.scale)
    return basis, sample


def warn_of_design(design: Design, basis: Basis) -> None:
    warn_of_aliasing(design, basis)
    warn_of_weights(design.has_fractional_weights())


def warn_of_aliasing(design: Design, basis: Basis) -> None:
    if aliased := np.array(design.columns)[basis.aliased].tolist():
        warn(
            f"Aliased, and so NaN: {listing(aliased)}. Each is constant, or a combination of the columns "
            "before it, in the rows used. The other coefficients are those of the model without them."
        )


def warn_of_weights(fractional: bool) -> None:
    if fractional:
        warn(
            "Some weights or counts are fractional. They are read as frequencies, so standard errors treat their "
            "sum as the sample size. Survey weights need sampling_weights."
        )


def without_incomplete(design: Design, X: Any, rows: np.ndarray, missing: str) -> Design:
    """Drop the `rows`, in which X is not finite, as missing. An infinite or huge value is an error."""
    if not len(rows):
        return design
    values = take_rows(X, rows)
    gaps = np.isnan(values)
    if np.isinf(values).any() or not gaps.any(axis=1).all():
        row, column = np.unravel_index(np.argmax(np.where(gaps, 0, np.abs(values))), values.shape)
        raise DataError(
            f"{design.columns[column]!r} holds {values[row, column]}, which is infinite or too large to compute with. "
            "Correct such values, or set them to NaN to leave their rows out."
        )
    if missing == "raise":
        raise missing_error({name: int(n) for name, n in zip(design.columns, gaps.sum(axis=0), strict=True) if n})
    return design.without(rows)
