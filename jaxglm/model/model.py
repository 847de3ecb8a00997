"""A design and a family, made ready to fit."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxglm.core.derivatives import values_per_row
from jaxglm.core.families import Family
from jaxglm.core.layout import Layout
from jaxglm.design import limits
from jaxglm.design.design import Design
from jaxglm.design.response import Outcome, Response
from jaxglm.design.rows import missing_error
from jaxglm.errors import DataError, listing, warn
from jaxglm.model.basis import Basis
from jaxglm.model.options import Options
from jaxglm.model.problem import Problem
from jaxglm.runtime.matrix import TiledMatrix, take_along
from jaxglm.runtime.placement import Placement
from jaxglm.runtime.tiles import Tiling


@dataclass(frozen=True)
class Model:
    design: Design
    response: Response
    basis: Basis
    problem: Problem

    @classmethod
    def prepare(cls, design: Design, X: Any, family: Family, options: Options) -> "Model":
        if not design.columns and not design.intercept:
            raise DataError("The model has neither an intercept nor a term, so there is nothing to estimate.")
        placement = Placement.choose(options.dtype, options.devices, near=X)
        basis, sample = Basis.of_sample(X, design.selection.used(), design.intercept)
        row_cost = partial(values_per_row, Layout(family, max(len(design.outcome.labels), 2)))
        matrix = TiledMatrix.load(X, Tiling.plan(len(X), X.shape[1], row_cost, placement), basis.centre, basis.scale)
        if len(matrix.not_finite):
            design = _without_incomplete(design, X, matrix.not_finite, options.missing)

        selection = design.selection
        used = selection.used()
        response = design.outcome.settle(used, family, options.levels, options.reference)
        basis, matrix = basis.conditioned(matrix, sample, used, design.intercept)
        layout = Layout(family, len(response.levels))
        weights = selection.weights
        if not used.all():
            weights = np.where(used, 1.0 if weights is None else weights, 0)
        offset = None if design.offset is None else np.where(used, selection.of_design(design.offset.numbers()), 0)
        free = layout.per_parameter(design.intercept, ~basis.aliased)
        model = cls(design, response, basis, Problem(layout, matrix, response.y, weights, offset, free))
        model._check_names()
        return model

    @property
    def layout(self) -> Layout:
        return self.problem.layout

    @property
    def reported(self) -> slice:
        """The parameters that the user sees."""
        return slice(0 if self.design.intercept else self.layout.n_intercepts, None)

    @cached_property
    def names(self) -> list[str]:
        return self.layout.names(self.response.model_levels, self.design.columns)[self.reported]

    @cached_property
    def aliased(self) -> list[str]:
        return [name for name, free in zip(self.names, self.problem.free[self.reported], strict=True) if not free]

    @cached_property
    def has_fractional_weights(self) -> bool:
        weights = self.problem.weights
        return weights is not None and not np.allclose(weights, np.rint(weights), rtol=1e-12, atol=0)

    def user_columns(self, rows: np.ndarray) -> np.ndarray:
        """The given rows of the design matrix, in ascending order, on the user's scale."""
        return self.basis.restore(self.problem.matrix.take(rows))

    def starting_point(self, options: Options) -> np.ndarray | None:
        values = options.starting_values(self.names, self.problem.free[self.reported])
        if values is None:
            return None
        params = np.zeros(len(self.problem.free))
        params[self.reported] = values
        return self.basis.from_user(self.layout, params)

    def _check_names(self) -> None:
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise DataError(f"Several coefficients would be named {listing(repeated)}. Rename the column or the level.")

    def warn_of_data(self) -> None:
        if left_out := self.response.left_out:
            warn(f"The level {listing(left_out)} of {self.response.name!r} has no rows and is left out.")
        if self.aliased:
            warn(
                f"Aliased, and so NaN: {listing(self.aliased)}. Each is constant, or a combination of the columns "
                "before it, in the rows used. The other coefficients are those of the model without them."
            )
        if self.has_fractional_weights:
            warn(
                "Some weights or counts are fractional. They are read as frequencies, so standard errors treat their "
                "sum as the sample size. Survey weights need sampling_weights, which this version does not have."
            )


def check_size(family: Family, outcome: Outcome, n_rows: int, widths: Mapping[str, int]) -> None:
    limit = limits.MAX_BRACKETED_LEVELS if family.brackets else limits.MAX_LEVELS
    labels = outcome.labels_with_rows()
    if family.fixed_levels is None:
        limits.check_levels(outcome.name, labels, limit, family.ordinal)
    layout = Layout(family, family.fixed_levels or len(labels))
    limits.check_design(n_rows, widths, layout.n_intercepts, layout.slopes_per_column)


def _without_incomplete(design: Design, X: Any, rows: np.ndarray, missing: str) -> Design:
    """Drop the `rows` in which X is NaN. An infinity, or a value whose square overflows, is an error."""
    values = take_along(X, rows)
    gaps = np.isnan(values)
    if np.isinf(values).any() or not gaps.any(axis=1).all():
        row, column = np.unravel_index(np.argmax(np.where(gaps, 0, np.abs(values))), values.shape)
        raise DataError(
            f"{design.columns[column]!r} holds {values[row, column]}, which is infinite or too large to compute with. "
            "Correct such values, or set them to NaN to leave their rows out."
        )
    if missing == "raise":
        raise missing_error({name: int(n) for name, n in zip(design.columns, gaps.sum(axis=0), strict=True) if n})
    selection = design.selection.without(rows)
    if not selection.used().any():
        always = [name for name, gap in zip(design.columns, gaps.T, strict=True) if gap.any()]
        raise DataError(f"No row is complete. Values are missing in {listing(always)}.")
    return replace(design, selection=selection)
