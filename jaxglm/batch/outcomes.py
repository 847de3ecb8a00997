"""`fit_outcomes`: many responses on one design."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from jaxglm.batch import driver
from jaxglm.batch.fits import Fits
from jaxglm.batch.member import member_model
from jaxglm.batch.mixed_prediction import member_values
from jaxglm.batch.results import TOO_FEW, Results
from jaxglm.core.families import Family, as_family
from jaxglm.core.layout import Layout
from jaxglm.design.design import from_right_side
from jaxglm.design.response import Outcome, Response, TooFewLevels
from jaxglm.design.rows import missing_error
from jaxglm.design.table import Table
from jaxglm.errors import DataError, listing
from jaxglm.model.loaded import Loaded, warn_of_design
from jaxglm.model.model import Model, coefficient_names, reported_part
from jaxglm.model.options import FitKeywords, Options
from jaxglm.model.prediction import Kind, Positions, Query, labelled, where_identified
from jaxglm.runtime.progress import progress_bar
from jaxglm.runtime.threads import serial_blas


def fit_outcomes(
    formula: str,
    data: Any,
    family: str | Family,
    outcomes: Sequence[Any],
    *,
    progress: bool = True,
    **options: Unpack[FitKeywords],
) -> Fits:
    """Fit each of many responses on one design. The options are those of `fit`, except `start`.

    Each response keeps its own missing rows and its own levels. The result has a column for every
    coefficient that any of them has.

    Args:
        formula: A right side, such as `"~ age + sex"`.
        outcomes: The names of the response columns.
        progress: Whether long work shows a bar.
    """
    family, scope = as_family(family), capture_context(1) or {}
    chosen = Options.read_for_batch(options, family)
    keys = pd.Index([outcomes] if isinstance(outcomes, str) else list(outcomes), name="outcome")
    if not len(keys) or not keys.is_unique:
        raise DataError(f"outcomes must name one or more different columns, not [{listing(keys)}].")
    design, read, X = from_right_side(formula, Table(data), scope, family, chosen.for_rows, keys.tolist())
    with serial_blas, progress_bar(len(keys), "outcomes", progress) as bar:
        loaded = Loaded.of(design, X, Layout(family, 2), chosen)
        warn_of_design(loaded.design, loaded.basis)
        members = _Outcomes(loaded, read, family, chosen)
        results = members.fit(bar)
    results.warn_of_failures(keys, "outcomes", members.incomplete(results))
    return Fits(members, keys, results, members.nobs)


@dataclass(frozen=True)
class _Outcomes:
    loaded: Loaded
    outcomes: list[Outcome]
    family: Family
    chosen: Options

    @property
    def options(self) -> Options:
        return self.chosen.for_members

    @cached_property
    def _weights(self) -> np.ndarray:
        weights = self.loaded.design.row_weights()
        return np.ones(self.loaded.matrix.tiling.n_rows) if weights is None else weights

    @cached_property
    def nobs(self) -> np.ndarray:
        total = self._weights.sum()
        return np.array(
            [total if outcome.codes.min() >= 0 else self._weights @ (outcome.codes >= 0) for outcome in self.outcomes]
        )

    def _settled(self, outcome: Outcome) -> Response:
        present = outcome.codes >= 0
        if self.chosen.missing == "raise" and not present.all():
            raise missing_error({outcome.name: int((~present).sum())})
        levels, reference = self.chosen.levels, self.chosen.reference
        # Declared levels fix the reference, so that a column of the result means the same for every outcome.
        if reference is None and self.family.slopes_per_level and (levels is not None or outcome.declared):
            reference = next(iter(outcome.labels if levels is None else levels), None)
        return outcome.settle(present, self.family, levels, reference)

    @cached_property
    def responses(self) -> dict[int, Response]:
        """For the outcomes that allow a model."""
        responses = {}
        for number, outcome in enumerate(self.outcomes):
            try:
                responses[number] = self._settled(outcome)
            except TooFewLevels:
                if self.chosen.reference is not None and not responses and number == len(self.outcomes) - 1:
                    raise  # no outcome has the reference, so it is probably misspelt
        return responses

    @cached_property
    def _names(self) -> dict[tuple[str, ...], list[str]]:
        """The coefficients' names for each set of levels."""
        level_sets = dict.fromkeys(tuple(response.model_levels) for response in self.responses.values())
        return {levels: coefficient_names(self.family, list(levels), self.loaded.design) for levels in level_sets}

    def fit(self, bar: Any) -> Results:
        design, responses = self.loaded.design, self.responses
        intercepts = [name for levels in self._names for name in self.family.intercept_names(levels) * design.intercept]
        slopes = [
            name
            for column in design.columns
            for levels in self._names
            for name in self.family.slope_names(levels, column)
        ]
        results = Results(len(self.outcomes), list(dict.fromkeys(intercepts + slopes)), bar)
        results.mark(np.setdiff1d(np.arange(len(self.outcomes)), list(responses)), TOO_FEW)
        for n_levels in sorted({len(levels) for levels in self._names}):
            members = np.array([number for number, response in responses.items() if len(response.levels) == n_levels])
            self._fit_alike(results, members, Layout(self.family, n_levels))
        results.settle(self.model, self.options)
        return results

    def _fit_alike(self, results: Results, members: np.ndarray, layout: Layout) -> None:
        design, basis, matrix = self.loaded.design, self.loaded.basis, self.loaded.matrix
        rows = np.arange(len(self._weights))
        shape = driver.plan_shape(layout, len(rows), matrix.n_columns, len(members), matrix.tiling.placement)
        shared = driver.shared_fields(matrix, rows, shape, self._weights, design.row_offsets())
        has_gaps = (self.nobs[members] < self._weights.sum()).any()

        def varying(numbers: np.ndarray) -> dict[str, Any]:
            own = {"y": shape.vectors(np.array([self.responses[number].y for number in numbers]), np.int32)}
            if has_gaps:
                own["weights"] = shape.vectors(
                    self._weights * (np.array([self.outcomes[n].codes for n in numbers]) >= 0)
                )
            return own

        free, part = layout.per_parameter(design.intercept, ~basis.aliased), reported_part(layout, design)
        batch = driver.Batch(layout, shape, shared, varying, free, self.options, matrix.radius)
        for numbers, solved in batch.solve(members):
            coef = basis.to_user(layout, solved.params.T).T[:, part]
            cov = basis.cov_to_user(layout, solved.cov.T).T[:, part, part]
            level_sets = [tuple(self.responses[number].model_levels) for number in numbers]
            for levels in set(level_sets):
                alike = np.array([own == levels for own in level_sets])
                results.keep(numbers[alike], self._names[levels], coef[alike], cov[alike], solved.loglik[alike])

    def incomplete(self, results: Results) -> np.ndarray:
        """The outcomes that lack a declared level, or a coefficient that the design allows."""
        lacking, n_aliased = np.zeros(len(self.outcomes), bool), self.loaded.basis.aliased.sum()
        found = np.count_nonzero(~np.isnan(results.coef), axis=1)
        for number, response in self.responses.items():
            per_column = Layout(self.family, len(response.levels)).slopes_per_column
            expected = len(self._names[tuple(response.model_levels)]) - n_aliased * per_column
            lacking[number] = bool(response.left_out) or found[number] < expected
        return lacking

    def model(self, number: int) -> Model:
        design, outcome = self.loaded.design, self.outcomes[number]
        response = self.responses.get(number) or self._settled(outcome)
        design = design.without(np.flatnonzero(outcome.codes < 0))
        X, reference = self.loaded.user_rows(np.arange(len(outcome.codes))), response.reference_for(self.family)
        return member_model(
            design, response.outcome(response.y), X, self.family, self.options, self.loaded.basis.aliased, reference
        )

    def predict(self, fits: Fits, data: Any, kind: Kind, offset: Any) -> pd.DataFrame:
        design, basis = self.loaded.design, self.loaded.basis
        query = Query.of(self.loaded, data, offset)
        widths = {number: len(response.levels) - (kind == "link") for number, response in self.responses.items()}

        def compute(_: Positions, X: Any, offsets: np.ndarray | None) -> np.ndarray:
            parts = [
                member_values(fits, design, response, basis.aliased, kind, np.full(len(X), number), X, offsets)
                for number, response in self.responses.items()
            ]
            return where_identified(basis, X, np.vstack([np.empty((0, len(X))), *parts]))

        values = iter(np.split(query.evaluate(sum(widths.values()), compute), np.cumsum(list(widths.values()))))
        index = query.table.index
        tables = {
            number: labelled(self.family, response, kind, next(values), index)
            for number, response in self.responses.items()
        }
        nothing = pd.Series(np.nan, index)
        single = kind == "class" or (self.family.fixed_levels == 2 and kind in ("link", "response"))
        columns = {
            key: tables.get(n, nothing if single else nothing.to_frame(np.nan)) for n, key in enumerate(fits.keys())
        }
        return pd.concat(columns, axis=1, names=["outcome"])
