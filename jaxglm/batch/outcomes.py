"""`fit_outcomes`: many responses on one design."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from jaxglm.batch import driver
from jaxglm.batch.fits import Fits
from jaxglm.batch.member import member_model
from jaxglm.batch.results import TOO_FEW, Results
from jaxglm.batch.shared import LevelSet, Shared
from jaxglm.core.families import Family
from jaxglm.design.reading import from_right_side
from jaxglm.design.response import Outcome, Response, TooFewLevels
from jaxglm.design.rows import missing_error
from jaxglm.design.table import Table
from jaxglm.errors import DataError, listing
from jaxglm.model.loaded import Loaded, warn_of_design
from jaxglm.model.model import Model, warn_of_fractional_counts
from jaxglm.model.options import FitKeywords, Options
from jaxglm.model.prediction import Query
from jaxglm.model.structure import Structure, for_levels_of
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
    chosen, scope = Options.read_for_batch(family, options), capture_context(1) or {}
    keys = pd.Index([outcomes] if isinstance(outcomes, str) else list(outcomes), name="outcome")
    if not len(keys) or not keys.is_unique:
        raise DataError(f"outcomes must name one or more different columns, not [{listing(keys)}].")
    design, read, X = from_right_side(formula, Table(data), scope, chosen.request, keys.tolist())
    with serial_blas, progress_bar(len(keys), "outcomes", progress) as bar:
        loaded = Loaded.of(design, X, 2, chosen)
        warn_of_design(loaded.design, loaded.basis)
        members = _Outcomes(loaded, read, chosen)
        warn_of_fractional_counts(members.responses.values(), chosen)
        results = members.fit(bar)
    results.warn_of_failures(keys, "outcomes", members.incomplete(results))
    return Fits(members.shared, members, keys, results, members.nobs)


@dataclass(frozen=True)
class _Outcomes:
    loaded: Loaded
    outcomes: list[Outcome]
    chosen: Options
    _memo: dict[Any, Any] = field(default_factory=dict)

    @property
    def options(self) -> Options:
        return self.chosen.for_members

    @cached_property
    def _frequencies(self) -> np.ndarray:
        return self.loaded.design.selection.frequencies()

    @cached_property
    def nobs(self) -> np.ndarray:
        total = self._frequencies.sum()
        return np.array(
            [
                total if outcome.codes.min() >= 0 else self._frequencies @ (outcome.codes >= 0)
                for outcome in self.outcomes
            ]
        )

    def _settled(self, outcome: Outcome) -> Response:
        present = outcome.codes >= 0
        if self.chosen.missing == "raise" and not present.all():
            raise missing_error({outcome.name: int((~present).sum())})
        levels, reference = self.chosen.levels, self.chosen.reference
        # Declared levels fix the reference, so that a column of the result means the same for every outcome.
        if reference is None and self.chosen.needs.slopes_per_level and (levels is not None or outcome.declared):
            reference = next(iter(outcome.labels if levels is None else levels), None)
        return outcome.settle(present, self.chosen.needs, levels, reference, self._memo)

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
    def shared(self) -> Shared:
        design, places, level_sets = self.loaded.design, {}, []
        level_set_of = np.full(len(self.outcomes), -1)
        for number, response in self.responses.items():
            if (
                key := (repr(response.levels), response.reference, response.first, len(response.left_out))
            ) not in places:
                try:
                    level_sets.append(LevelSet.of(design, response, self.options))
                    places[key] = len(level_sets) - 1
                except TooFewLevels:
                    places[key] = -1
            level_set_of[number] = places[key]
        return Shared("outcomes", design, self.loaded.basis, self.options, level_sets, level_set_of)

    @cached_property
    def _structures(self) -> dict[int, Structure]:
        level_sets, places = self.shared.level_sets, self.shared.level_set_of.tolist()
        return {number: level_sets[place].structure for number, place in enumerate(places) if place >= 0}

    def fit(self, bar: Any) -> Results:
        structures = self._structures
        columns = {
            name: column
            for _, one in self.shared.level_sets
            for name, column in zip(one.names, one.columns, strict=True)
        }
        results = Results(len(self.outcomes), sorted(columns, key=columns.__getitem__), bar)
        results.mark(np.setdiff1d(np.arange(len(self.outcomes)), list(structures)), TOO_FEW)
        # One that lacks a level needs a fit of its own where the positions of the splits matter.
        numbers = [n for n in structures if not (self.chosen.spacing and self.responses[n].left_out)]
        for layout in dict.fromkeys(structures[number].layout for number in numbers):
            self._fit_alike(results, np.array([number for number in numbers if structures[number].layout == layout]))
        results.settle(self.model)
        return results

    def _fit_alike(self, results: Results, members: np.ndarray) -> None:
        design, basis, matrix, structure = (
            self.loaded.design,
            self.loaded.basis,
            self.loaded.matrix,
            self._structures[members[0]],
        )
        layout, rows, weights = structure.layout, np.arange(matrix.tiling.n_rows), design.row_weights()
        shape = driver.plan_shape(layout, len(rows), matrix.n_columns, len(members), matrix.tiling.placement)
        has_gaps = (self.nobs[members] < self._frequencies.sum()).any()

        def varying(numbers: np.ndarray) -> dict[str, Any]:
            own = {"y": shape.vectors(np.array([self.responses[number].y for number in numbers]), layout.y_dtype(None))}
            if has_gaps:
                present = np.array([self.outcomes[number].codes for number in numbers]) >= 0
                own["weights"] = shape.vectors(present if weights is None else weights * present)
            return own

        objective, shared = (
            structure.objective(basis.aliased, basis.scale),
            driver.shared_fields(design, matrix, rows, shape, layout),
        )
        for numbers, solved in driver.Batch(
            objective, design, shape, shared, varying, self.options, matrix.radius
        ).solve(members):
            solved = driver.on_user_scale(solved, objective, basis)
            places = self.shared.level_set_of[numbers]
            for place in np.unique(places):
                one, alike = self.shared.level_sets[place].structure, places == place
                results.keep(numbers[alike], one.names, solved.among(alike, one.reported))

    def incomplete(self, results: Results) -> np.ndarray:
        """The outcomes that lack a declared level, or a coefficient that the design allows."""
        lacking, aliased = np.zeros(len(self.outcomes), bool), np.append(self.loaded.basis.aliased, False)
        found = np.count_nonzero(~np.isnan(results.coef), axis=1)
        for number, structure in self._structures.items():
            expected = np.count_nonzero(~aliased[structure.columns])
            lacking[number] = bool(self.responses[number].left_out) or found[number] < expected
        return lacking

    def model(self, number: int) -> Model:
        design, outcome = self.loaded.design, self.outcomes[number]
        response = self.responses.get(number) or self._settled(outcome)
        design, X = (
            design.without(np.flatnonzero(outcome.codes < 0)),
            self.loaded.user_rows(np.arange(len(outcome.codes))),
        )
        options, reference = for_levels_of(response, self.options), response.reference_for(self.chosen.needs)
        return member_model(design, response.outcome(response.y), X, options, self.loaded.basis.aliased, reference)

    def fitted_rows(self, offset: Any) -> tuple[Query, None]:
        return Query.of(self.loaded, None, offset), None
