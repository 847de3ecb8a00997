"""Models that differ from a fit in their terms or options, on its rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxglm.core.derivatives import crossing_rows
from jaxglm.design.design import MAIN, Design
from jaxglm.design.formula import parse
from jaxglm.design.reading import with_formula
from jaxglm.errors import ConvergenceError, DataError, listing, warn
from jaxglm.inference.constrained import Constraints, Point, point_at
from jaxglm.model.estimate import estimate
from jaxglm.model.model import Model
from jaxglm.model.result import Fit
from jaxglm.model.structure import term_named


class Refit(NamedTuple):
    loglik: float  # with any penalty; NaN unless there is one to compare
    n_params: float
    status: str
    point: Point | None = None


def refitted(model: Model) -> Refit:
    try:
        fit = Fit(model, estimate(model.problem, model.options))
    except ConvergenceError:
        return Refit(np.nan, model.problem.free.sum(), "not_converged")
    return Refit(np.nan if fit.status == "crossing" else float(fit.loglik), fit.n_params, fit.status)


def with_options(model: Model, **changes: Any) -> Model:
    return _with_columns(model, model.design, np.arange(len(model.design.columns)), **changes)


def with_terms(model: Model, terms: Sequence[str]) -> Model:
    """With only these terms of the main formula, coded afresh."""
    design, chosen = model.design, model.options.nonparallel
    if isinstance(chosen, Mapping):
        chosen = {
            name: scores for name, scores in chosen.items() if term_named(design.terms, name, "") in terms
        } or None
    if design.parsed:
        return _with_formula(model, design.parsed[MAIN].rewritten(terms), {}, nonparallel=chosen)
    kept = np.flatnonzero([part != MAIN or term in terms for _, term, part in design.regressors])
    picks = np.array(design.picks or range(design.n_given))[kept]
    return _with_columns(
        model, replace(design, terms=list(terms), picks=tuple(picks.tolist())), kept, nonparallel=chosen
    )


def widened(model: Model, added: Any, scope: Mapping[str, Any], option: str) -> Model:
    """With more terms, given as a right side or a list. It warns if they cost any rows."""
    design = model.design
    if not design.parsed:
        raise DataError(f"{option} needs a fit from a formula. For arrays, see scan.")
    if not np.iterable(added) or not all(isinstance(term, str) for term in added):
        raise DataError(f"{option}={added!r} should be terms, such as 'x + a:b', or a list of them.")
    main, text = design.parsed[MAIN], added if isinstance(added, str) else " + ".join(added)
    others = {model.response.name, *design.set_aside, *(name for part in main.responses for name in part.names)}
    more = parse(text if "~" in text else f"~ {text}", [name for name in design.table.names if name not in others])
    new = [term for term, factors in more.term_factors.items() if factors not in main.term_factors.values()]
    wider = _with_formula(model, main.rewritten([*design.terms, *new], [more]), scope)
    if lost := len(model.problem.used_rows) - len(wider.problem.used_rows):
        warn(f"{lost:,} of the fitted rows are missing in {listing(new)}. All the models compared leave them out.")
    return wider


def _with_formula(model: Model, formula: str, scope: Mapping[str, Any], **changes: Any) -> Model:
    design, X, rows = with_formula(model.design, formula, scope, model.options.needs)
    return _prepared(model, design, X, rows, changes)


def _with_columns(model: Model, design: Design, kept: np.ndarray, **changes: Any) -> Model:
    rows = model.problem.used_rows
    design = replace(design, selection=design.selection.compacted(), regressors=[design.regressors[j] for j in kept])
    return _prepared(model, design, model.loaded.user_rows(rows)[:, kept], rows, changes)


def _prepared(model: Model, design: Design, X: np.ndarray, rows: np.ndarray, changes: Mapping[str, Any]) -> Model:
    options = replace(model.options.for_refits, **changes, reference=model.response.reference_for(model.options.needs))
    return Model.prepare(design, model.response.outcome(model.problem.y[rows]), X, options)


@dataclass(frozen=True)
class Submodels:
    """The models with some of a fit's terms. Terms of other formulas have names such as `scale: x`."""

    fit: Fit

    @cached_property
    def factors(self) -> dict[str, frozenset[tuple[str, str]]]:
        """Of each term."""
        design = self.fit._model.design
        known = {part: parsed.term_factors for part, parsed in design.parsed.items()}
        return {
            regressor.label: frozenset(
                (regressor.part, factor)
                for factor in known.get(regressor.part, {}).get(regressor.term, [regressor.term])
            )
            for regressor in design.regressors
        }

    def droppable(self, terms: Collection[str]) -> list[str]:
        """Those that no other of `terms` contains."""
        return [term for term in terms if not any(self.factors[term] < self.factors[other] for other in terms)]

    def addable(self, terms: Collection[str]) -> list[str]:
        """The others whose margins are all among `terms`."""
        absent = [term for term in self.factors if term not in terms]
        return [term for term in absent if not any(self.factors[other] < self.factors[term] for other in absent)]

    @cached_property
    def full(self) -> Refit:
        fit, problem = self.fit, self.fit._estimate.problem
        point = point_at(problem, fit._estimate.params)
        return Refit(float(problem.full_loglik(point.value)), fit.n_params, fit.status, point)

    def without(self, dropped: Collection[str], near: Refit) -> Refit:
        model, problem = self.fit._model, self.fit._model.problem
        held = np.isin(self._term_of, list(dropped)) & problem.free[model.reported]
        if not (self._can_pin or problem.firth is not None):
            return self._afresh(dropped)
        if not held.any():
            return self.full
        point = Constraints(problem, self._functionals[held]).maximum(np.zeros(held.sum()), near.point or self._top)
        n_params = problem.free.sum() - held.sum()
        if np.isnan(point.value):
            return Refit(np.nan, n_params, "not_converged") if problem.firth is not None else self._afresh(dropped)
        if problem.layout.may_cross and problem.total(crossing_rows, point.params):
            return Refit(np.nan, n_params, "crossing")
        return Refit(float(problem.full_loglik(point.value)), n_params, "ok", point)

    @property
    def _top(self) -> Point:
        return self.full.point or point_at(self.fit._estimate.problem, self.fit._estimate.params)

    @cached_property
    def _functionals(self) -> np.ndarray:
        return self.fit._model.functionals()

    @cached_property
    def _term_of(self) -> np.ndarray:
        return self.fit._model.term_of_coefficients()

    @cached_property
    def _can_pin(self) -> bool:
        """Whether leaving out a term only sets its coefficients to zero, and leaves a finite maximum."""
        model, sets = self.fit._model, set(self.factors.values())
        has_margins = all(factors - {one} in sets for factors in sets if len(factors) > 1 for one in factors)
        same_coding = not model.design.parsed or (has_margins and all(model.design.intercepts.values()))
        return same_coding and self.fit._estimate.limit is None and not model.basis.aliased.any()

    def _afresh(self, dropped: Collection[str]) -> Refit:
        model = self.fit._model
        model = with_terms(model, [term for term in model.design.terms if term not in dropped])
        kept = np.flatnonzero([regressor.label not in dropped for regressor in model.design.regressors])
        return refitted(model if len(kept) == len(model.design.columns) else _with_columns(model, model.design, kept))
