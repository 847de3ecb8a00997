"""The batch of `fit_outcomes`: many responses on one design."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.core.rows import Rows
from jaxglm.core.solution import Status
from jaxglm.core.structure import Structure
from jaxglm.engine.batch import driver
from jaxglm.engine.batch.fitted import FittedBatch
from jaxglm.engine.batch.member import member_problem
from jaxglm.engine.batch.reduced import Reducer
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.batch.shared import LevelSet, SharedModel
from jaxglm.engine.loaded import LoadedMatrix, load
from jaxglm.engine.matched import without_set_intercepts
from jaxglm.engine.options import Options
from jaxglm.engine.problem import Problem, warn_of_design, warn_of_fractional_counts
from jaxglm.engine.progress import ProgressBar, progress_bar
from jaxglm.engine.query import Query
from jaxglm.engine.structure import for_levels_of
from jaxglm.engine.threads import serial_blas
from jaxglm.errors import TooFewLevels
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.outcomes import OutcomeArray, OutcomeList, is_array, outcome_names
from jaxglm.formula.reading import from_right_side
from jaxglm.formula.response import Outcome, Response
from jaxglm.formula.rows import missing_error
from jaxglm.formula.table import Table


@serial_blas
def fit_each_outcome(
    formula: str, table: Table, scope: Mapping[str, object], options: Options, given: object, progress: bool
) -> FittedBatch:
    """`given` is the names of the response columns, or an array of them."""
    names = [] if is_array(given) else outcome_names(given)
    frame, listed, X = from_right_side(formula, table, scope, options.request, names)
    frame = without_set_intercepts(frame, options.family)
    outcomes = OutcomeArray.of(given, frame, options.request) if is_array(given) else OutcomeList(listed)
    keys = pd.Index(names or range(len(outcomes)), name="outcome")
    with progress_bar(len(keys), "outcomes", progress) as bar:
        frame, loaded = load(frame, X, 2, options)
        warn_of_design(frame, loaded.aliasing)
        members = _Outcomes(frame, loaded, outcomes, options)
        warn_of_fractional_counts(members.survey.fractional, options)
        results = members.fit(bar)
    results.warn_of_failures(keys, "outcomes", members.incomplete(results))
    return FittedBatch(members.shared, members, keys, results, members.survey.nobs)


class _Survey(NamedTuple):
    """What one read of all the outcomes shows."""

    responses: dict[int, Response]  # of those that allow a model
    nobs: np.ndarray
    y: dict[int, np.ndarray]  # empty unless they are columns of the table
    fractional: list[tuple[Response, np.ndarray]]  # counts that are not whole, each with an example


@dataclass(frozen=True)
class _Outcomes:
    frame: ModelFrame
    loaded: LoadedMatrix
    outcomes: OutcomeList | OutcomeArray
    chosen: Options
    _memo: dict[str, Any] = field(default_factory=dict)

    @property
    def options(self) -> Options:
        return self.chosen.for_members

    @cached_property
    def _frequencies(self) -> np.ndarray:
        return self.frame.selection.frequencies()

    def _settled(self, outcome: Outcome) -> tuple[Response, np.ndarray]:
        present = outcome.codes >= 0
        if self.chosen.missing == "raise" and not present.all():
            raise missing_error({outcome.name: int((~present).sum())})
        levels, reference = self.chosen.levels, self.chosen.reference
        # Declared levels fix the reference, so that a column of the result means the same for every outcome.
        if reference is None and self.chosen.needs.slopes_per_level and (levels is not None or outcome.declared):
            reference = next(iter(outcome.labels if levels is None else levels), None)
        return outcome.settle(present, self.chosen.needs, levels, reference, self._memo)

    @cached_property
    def survey(self) -> _Survey:
        survey = _Survey({}, np.full(len(self.outcomes), self._frequencies.sum()), {}, [])
        for number, outcome in enumerate(self.outcomes):
            if outcome.codes.min() < 0:
                survey.nobs[number] = self._frequencies @ (outcome.codes >= 0)
            try:
                survey.responses[number], y = self._settled(outcome)
            except TooFewLevels:
                if self.chosen.reference is not None and not survey.responses and number == len(self.outcomes) - 1:
                    raise  # no outcome has the reference, so it is probably misspelt
                continue
            if isinstance(self.outcomes, OutcomeList):
                survey.y[number] = y
            if self.chosen.needs.counts_events and (fractional := y != np.rint(y)).any():
                survey.fractional.append((survey.responses[number], y[[fractional.argmax()]]))
        return survey

    @property
    def responses(self) -> dict[int, Response]:
        return self.survey.responses

    @cached_property
    def shared(self) -> SharedModel:
        design, places, level_sets = self.frame.design, {}, []
        level_set_of = np.full(len(self.outcomes), -1)
        for number, response in self.responses.items():
            key = repr(response.levels), response.reference, response.first, len(response.left_out)
            if key not in places:
                try:
                    level_sets.append(LevelSet.of(design, response, self.options))
                    places[key] = len(level_sets) - 1
                except TooFewLevels:
                    places[key] = -1
            level_set_of[number] = places[key]
        aliasing, has_sampling = self.loaded.aliasing, self.frame.selection.sampling is not None
        return SharedModel("outcomes", design, aliasing, self.options, level_sets, level_set_of, has_sampling)

    @cached_property
    def _structures(self) -> dict[int, Structure]:
        level_sets, places = self.shared.level_sets, self.shared.level_set_of.tolist()
        return {number: level_sets[place].structure for number, place in enumerate(places) if place >= 0}

    def fit(self, bar: ProgressBar | None) -> BatchResults:
        structures = self._structures
        columns = {
            name: column
            for _, one in self.shared.level_sets
            for name, column in zip(one.names, one.columns, strict=True)
        }
        results = BatchResults(len(self.outcomes), sorted(columns, key=columns.__getitem__), bar)
        results.mark(np.setdiff1d(np.arange(len(self.outcomes)), list(structures)), Status.TOO_FEW)
        # One that lacks a level needs a fit of its own where the positions of the splits matter.
        numbers = [n for n in structures if not (self.chosen.spacing and self.responses[n].left_out)]
        numbers = [] if self.chosen.needs_single_fits else numbers
        for form in dict.fromkeys(structures[number].form for number in numbers):
            self._fit_alike(results, np.array([number for number in numbers if structures[number].form == form]))
        results.fit_singly(self.problem)
        return results

    def _fit_alike(self, results: BatchResults, members: np.ndarray) -> None:
        frame, aliasing, matrix = self.frame, self.loaded.aliasing, self.loaded.matrix
        structure, rows, weights = self._structures[members[0]], np.arange(matrix.tiling.n_rows), frame.row_weights()
        form = structure.form
        tiling = driver.member_tiling(form, len(rows), matrix.n_columns, len(members), matrix.tiling.placement)
        has_gaps = (self.survey.nobs[members] < self._frequencies.sum()).any()

        def own_rows(numbers: np.ndarray) -> Rows:
            outcomes, kept = self.outcomes.take(numbers), self.survey.y
            own = [
                kept[n] if kept else self._settled(one)[1] for n, one in zip(numbers.tolist(), outcomes, strict=True)
            ]
            y = tiling.vectors(np.array(own), form.y_dtype(None))
            if not has_gaps:
                return Rows(y=y)
            present = np.array([outcome.codes for outcome in outcomes]) >= 0
            return Rows(y=y, weights=tiling.vectors(present if weights is None else weights * present))

        spec = structure.spec(self.options.penalty, aliasing.aliased).on_scale(aliasing.standardiser.scale)
        shared = driver.shared_rows(frame, matrix, rows, tiling, form)
        reducer = Reducer(
            spec, self.options, tiling, lambda: (aliasing.standardiser, matrix.take(rows), frame.selection.used())
        )
        batch = driver.Batch(spec, frame, tiling, shared, own_rows, self.options, matrix.radius, reducer=reducer)
        for numbers, fits in batch.solve(members):
            fits, places = driver.on_user_scale(fits, spec, aliasing.standardiser), self.shared.level_set_of[numbers]
            for place in np.unique(places):
                one, alike = self.shared.level_sets[place].structure, places == place
                results.keep(numbers[alike], one.names, fits.of_members(alike).of_params(one.reported))

    def incomplete(self, results: BatchResults) -> np.ndarray:
        """The outcomes that lack a declared level, or a coefficient that the design allows."""
        lacking, aliased = np.zeros(len(self.outcomes), bool), np.append(self.loaded.aliasing.aliased, False)
        found = np.count_nonzero(~np.isnan(results.coef), axis=1)
        for number, structure in self._structures.items():
            expected = np.count_nonzero(~aliased[structure.columns])
            lacking[number] = bool(self.responses[number].left_out) or found[number] < expected
        return lacking

    def problem(self, number: int) -> Problem:
        (outcome,) = self.outcomes.take(np.array([number]))
        response, y = self._settled(outcome)
        frame, X = self.frame.without(np.flatnonzero(outcome.codes < 0)), self.loaded.user_rows(np.arange(len(y)))
        options, reference = for_levels_of(response, self.options), response.reference_for(self.chosen.needs)
        return member_problem(frame, response.outcome(y), X, options, self.loaded.aliasing.aliased, reference)

    def without(self, columns: np.ndarray) -> BatchResults:
        X = np.where(columns, 0, self.loaded.user_rows(np.arange(self.loaded.matrix.tiling.n_rows)))
        smaller = replace(self, loaded=load(self.frame, X, 2, self.chosen)[1])
        vars(smaller).update(survey=self.survey)
        return smaller.fit(None)

    def fitted_rows(self, offset: object) -> tuple[Query, None]:
        return Query.fitted(self.frame, self.loaded.user_chunks(), offset), None
