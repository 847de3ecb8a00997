"""`LoadedMatrix`: a design matrix that has been checked, standardised and placed on the devices."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from jaxglm.core.derivatives import values_per_row
from jaxglm.core.standardiser import Standardiser
from jaxglm.core.structure import centred_columns, form_of
from jaxglm.engine import standardising
from jaxglm.engine.aliasing import Aliasing
from jaxglm.engine.matrix import Matrix, TiledMatrix, shares_of, take_rows
from jaxglm.engine.options import Options
from jaxglm.engine.placement import Placement
from jaxglm.engine.structure import column_groups, roles_of
from jaxglm.engine.tiling import Tiling
from jaxglm.errors import DataError, listing
from jaxglm.formula.design import Design
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.limits import check_magnitudes
from jaxglm.formula.rows import missing_error
from jaxglm.indicators import CodedMatrix


@dataclass(frozen=True)
class LoadedMatrix:
    aliasing: Aliasing
    matrix: TiledMatrix
    #: The same before any mixing. Undoing that would leave rounding noise where a column is constant.
    unmixed: tuple[Standardiser, TiledMatrix]

    def user_rows(self, rows: np.ndarray) -> np.ndarray:
        """The given rows of the matrix, in ascending order, on the user's scale."""
        return self._unscaled(self.unmixed[1].take(rows))

    def user_chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """All complete rows and their values on the user's scale, a chunk at a time."""
        matrix = self.unmixed[1]
        for chunk, values in matrix.on_host():
            rows = np.setdiff1d(np.arange(chunk.start, chunk.stop), matrix.not_finite, assume_unique=True)
            if len(rows):
                yield rows, self._unscaled(values)[rows - chunk.start]

    def _unscaled(self, values: np.ndarray) -> np.ndarray:
        return values.T * self.unmixed[0].scale + self.unmixed[0].centre


def load(frame: ModelFrame, X: Matrix, n_levels: int, options: Options) -> tuple[ModelFrame, LoadedMatrix]:
    """The frame loses the rows in which `X` is missing. `n_levels` only sizes the tiles, so it may be a guess."""
    design, used = frame.design, frame.selection.used()
    standardiser, sample, matrix = standardised(design, X, used, n_levels, options)
    if len(matrix.not_finite):
        frame = without_incomplete(frame, X, matrix.not_finite, options.missing)
        if not (used := frame.selection.used()).any():
            gaps = np.isnan(take_rows(X, matrix.not_finite)).any(axis=0)
            raise DataError(
                f"No row is complete. Values are missing in {listing(np.array(design.columns)[gaps].tolist())}."
            )
    return frame, conditioned(design, X, used, n_levels, options, (standardiser, sample, matrix))


def standardised(
    design: Design, X: Matrix, used: np.ndarray, n_levels: int, options: Options
) -> tuple[Standardiser, np.ndarray | None, TiledMatrix]:
    """The first step of `load`: a centre and a scale, the sample that gave them, and the tiles."""
    standardiser, sample = _sampled(design, X, used, options)
    return standardiser, sample, TiledMatrix.load(X, tiling_for(design, X, n_levels, options), standardiser)


def conditioned(
    design: Design,
    X: Matrix,
    used: np.ndarray,
    n_levels: int,
    options: Options,
    first_step: tuple[Standardiser, np.ndarray | None, TiledMatrix],
) -> LoadedMatrix:
    """The second step: the rank, and new tiles if nearly collinear columns have to be mixed."""
    standardiser, sample, matrix = first_step
    aliasing = standardising.conditioned(standardiser, matrix, sample, used, column_groups(design, options))
    if aliasing.standardiser.mixing is None:
        return LoadedMatrix(aliasing, matrix, (standardiser, matrix))
    tiling = tiling_for(design, X, n_levels, options, is_mixed=True)
    return LoadedMatrix(aliasing, TiledMatrix.load(X, tiling, aliasing.standardiser), (standardiser, matrix))


def tiling_for(design: Design, X: Matrix, n_levels: int, options: Options, is_mixed: bool = False) -> Tiling:
    """The indicators of a factor stay out of the tiles, unless the columns are mixed."""
    form = form_of(options.family, max(n_levels, 2), roles_of(design, options))
    placement = Placement.choose(options.dtype, options.devices, near=X)
    n_coded = X.indicators.width if isinstance(X, CodedMatrix) and not is_mixed else 0
    per_tile = form.n_params(n_coded if placement.on_cpu else X.shape[1]) ** 2
    shares = None if placement.on_cpu else shares_of(X, placement.devices)
    tiling = Tiling.of_fit(len(X), X.shape[1] - n_coded, partial(values_per_row, form), placement, per_tile, shares)
    tiling.check_memory()
    return tiling


def aliasing_of(frame: ModelFrame, X: np.ndarray, options: Options) -> Aliasing:
    """Of a matrix without missing values. It is only loaded if a sample leaves its rank in doubt."""
    standardiser, sample = _sampled(frame.design, X, frame.selection.used(), options)
    groups = column_groups(frame.design, options)
    if sample is not None and not standardising.doubtful_groups(sample, groups, np.dtype(np.float64).itemsize):
        return Aliasing.none(standardiser)
    return load(frame, X, 2, options)[1].aliasing


def _sampled(design: Design, X: Matrix, used: np.ndarray, options: Options) -> tuple[Standardiser, np.ndarray | None]:
    """A sample would miss some of a factor's many levels, so it gives none to judge the rank by."""
    if not design.columns and not design.intercept:
        raise DataError("The model has neither an intercept nor a term, so there is nothing to estimate.")
    centred = centred_columns(options.family, roles_of(design, options), design.intercepts)
    if isinstance(X, CodedMatrix):
        others, sample = standardising.from_sample(X.others, used, X.indicators.others(centred))[0], None
        standardiser = Standardiser(X.indicators.spliced(others.centre, 0), X.indicators.spliced(others.scale, 1))
    else:
        standardiser, sample = standardising.from_sample(X, used, centred)
    check_magnitudes(design.columns, np.asarray(standardiser.centre), np.asarray(standardiser.scale))
    return standardiser, sample


def without_incomplete(frame: ModelFrame, X: Matrix, rows: np.ndarray, missing: str) -> ModelFrame:
    """Drop the `rows`, in which X is not finite, as missing. An infinite or huge value is an error."""
    if not len(rows):
        return frame
    values, columns = take_rows(X, rows), frame.design.columns
    gaps = np.isnan(values)
    if np.isinf(values).any() or not gaps.any(axis=1).all():
        row, column = np.unravel_index(np.argmax(np.where(gaps, 0, np.abs(values))), values.shape)
        raise DataError(
            f"{columns[column]!r} holds {values[row, column]}, which is infinite or too large to compute with. "
            "Correct such values, or set them to NaN to leave their rows out."
        )
    if missing == "raise":
        raise missing_error({name: int(n) for name, n in zip(columns, gaps.sum(axis=0), strict=True) if n})
    return frame.without(rows)
