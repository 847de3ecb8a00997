"""Models that differ from a fit in their terms or options, on its rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxglm.core.derivatives import crossing_rows
from jaxglm.core.families import Matched
from jaxglm.core.model_options import Nonparallel
from jaxglm.core.solution import Status
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.problem import Problem
from jaxglm.engine.structure import term_named
from jaxglm.errors import ConvergenceError, DataError, listing, warn
from jaxglm.formula.design import MAIN
from jaxglm.formula.evaluation import Scope
from jaxglm.formula.formula import parse
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.reading import with_formula
from jaxglm.inference.constrained import Constraints, Point, point_at


class Refit(NamedTuple):
    """All that a likelihood-ratio test or an information criterion needs of a model."""

    loglik: float  # with any penalty; NaN unless there is one to compare
    n_params: float
    status: Status
    point: Point | None = None
    deviance: float = np.nan  # it is known even where `loglik` is not


def refitted(problem: Problem) -> Refit:
    """Fit a model afresh. A failure shows in the status."""
    try:
        fitted = FittedModel.of(problem)
    except ConvergenceError:
        return Refit(np.nan, problem.model.n_params, Status.NOT_CONVERGED)
    loglik = np.nan if fitted.status == Status.CROSSING else fitted.statistics.loglik
    return Refit(loglik, problem.model.n_params, fitted.status, None, -2 * fitted.estimate.loglik)


def with_nonparallel(problem: Problem, nonparallel: Nonparallel) -> Problem:
    """The same model with another value of that option."""
    return _with_columns(problem, problem.frame, np.arange(len(problem.model.design.columns)), nonparallel)


def with_terms(problem: Problem, terms: Sequence[str]) -> Problem:
    """The same model with only these terms of the main formula, coded afresh."""
    frame, design, chosen = problem.frame, problem.model.design, problem.model.options.nonparallel
    if isinstance(chosen, Mapping):
        chosen = {
            name: scores for name, scores in chosen.items() if term_named(design.terms, name, "") in terms
        } or None
    if frame.parsed:
        return _with_formula(problem, frame.parsed[MAIN].rewritten(terms), {}, chosen)
    kept = np.flatnonzero([part != MAIN or term in terms for _, term, part in design.regressors])
    picks = np.array(design.picks or range(design.n_given))[kept]
    return _with_columns(problem, frame.with_design(terms=list(terms), picks=tuple(picks.tolist())), kept, chosen)


def widened(problem: Problem, added: str | Sequence[str], scope: Scope, option: str) -> Problem:
    """The same model with more terms, given as a right side or a list. It warns if they cost any rows."""
    frame, model = problem.frame, problem.model
    if not frame.parsed:
        raise DataError(f"{option} needs a fit from a formula. For arrays, see scan.")
    if not np.iterable(added) or not all(isinstance(term, str) for term in added):
        raise DataError(f"{option}={added!r} should be terms, such as 'x + a:b', or a list of them.")
    main, text = frame.parsed[MAIN], added if isinstance(added, str) else " + ".join(added)
    others = {model.response.name, *model.design.set_aside, *(name for part in main.responses for name in part.names)}
    more = parse(text if "~" in text else f"~ {text}", [name for name in frame.table.names if name not in others])
    new = [term for term, factors in more.term_factors.items() if factors not in main.term_factors.values()]
    formula = main.rewritten([*model.design.terms, *new], [more])
    wider = _with_formula(problem, formula, scope, model.options.nonparallel)
    if lost := len(problem.data.used_rows) - len(wider.data.used_rows):
        warn(f"{lost:,} of the fitted rows are missing in {listing(new)}. All the models compared leave them out.")
    return wider


def _with_formula(problem: Problem, formula: str, scope: Scope, nonparallel: Nonparallel) -> Problem:
    return _prepared(problem, *with_formula(problem.frame, formula, scope, problem.model.options.needs), nonparallel)


def _with_columns(problem: Problem, frame: ModelFrame, kept: np.ndarray, nonparallel: Nonparallel) -> Problem:
    rows, regressors = problem.data.used_rows, [frame.design.regressors[column] for column in kept]
    frame = replace(frame, selection=frame.selection.compacted()).with_design(regressors=regressors)
    return _prepared(problem, frame, problem.loaded.user_rows(rows)[:, kept], rows, nonparallel)


def _prepared(
    problem: Problem, frame: ModelFrame, X: np.ndarray, rows: np.ndarray, nonparallel: Nonparallel
) -> Problem:
    """A new design for some `rows` of the problem, with their responses."""
    response, own = problem.model.response, problem.model.options
    options = replace(own.for_refits, nonparallel=nonparallel, reference=response.reference_for(own.needs))
    return Problem.prepare(frame, response.outcome(problem.data.y[rows]), X, options)


@dataclass(frozen=True)
class Submodels:
    """The models with some of a fit's terms. Terms of other formulas have names such as `scale: x`."""

    fitted: FittedModel

    @cached_property
    def factors(self) -> dict[str, frozenset[tuple[str, str]]]:
        """The factors of each term, each after the name of its formula."""
        frame = self.fitted.problem.frame
        known = {part: parsed.term_factors for part, parsed in frame.parsed.items()}
        return {
            regressor.label: frozenset(
                (regressor.part, factor)
                for factor in known.get(regressor.part, {}).get(regressor.term, [regressor.term])
            )
            for regressor in frame.design.regressors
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
        """The model with all of the terms."""
        fitted = self.fitted
        return Refit(
            float(fitted.maximised.full_loglik(self._top.value)),
            fitted.model.n_params,
            fitted.status,
            self._top,
            -2 * self._top.value,
        )

    def without(self, dropped: Collection[str], near: Refit) -> Refit:
        """The model without these terms. Where it can, it holds their coefficients at zero and starts from `near`."""
        model, objective = self.fitted.model, self.fitted.problem.objective
        has_firth = model.spec.firth is not None
        held = np.isin(self._term_of, list(dropped)) & model.spec.free[model.reported]
        if not (self._can_fix or has_firth):
            return self._afresh(dropped)
        if not held.any():
            return self.full
        point = Constraints(objective, self._functionals[held]).maximum(np.zeros(held.sum()), near.point or self._top)
        n_params = model.n_params - held.sum()
        if np.isnan(point.value):
            return Refit(np.nan, n_params, Status.NOT_CONVERGED) if has_firth else self._afresh(dropped)
        if model.form.may_cross and objective.total(crossing_rows, point.params):
            return Refit(np.nan, n_params, Status.CROSSING)
        return Refit(float(objective.full_loglik(point.value)), n_params, Status.OK, point, -2 * point.value)

    @cached_property
    def _top(self) -> Point:
        return point_at(self.fitted.maximised, self.fitted.estimate.params)

    @cached_property
    def _functionals(self) -> np.ndarray:
        return self.fitted.model.functionals()

    @cached_property
    def _term_of(self) -> np.ndarray:
        return self.fitted.model.term_of_coefficients()

    @cached_property
    def keeps_coding(self) -> bool:
        """Whether leaving out a term leaves the columns of the others as they are."""
        model, sets = self.fitted.model, set(self.factors.values())
        has_margins = all(factors - {one} in sets for factors in sets if len(factors) > 1 for one in factors)
        has_constants = all(model.design.intercepts.values()) or isinstance(model.form.family, Matched)
        return not self.fitted.problem.frame.parsed or (has_margins and has_constants)

    @cached_property
    def _can_fix(self) -> bool:
        """Whether leaving out a term only sets its coefficients to zero, and leaves a finite maximum."""
        is_finite = self.fitted.estimate.cone is None and not self.fitted.vanished.any()
        return self.keeps_coding and is_finite and not self.fitted.model.aliasing.aliased.any()

    def _afresh(self, dropped: Collection[str]) -> Refit:
        problem = with_terms(
            self.fitted.problem, [term for term in self.fitted.model.design.terms if term not in dropped]
        )
        kept = [regressor.label not in dropped for regressor in problem.model.design.regressors]
        if not all(kept):  # terms of another formula
            problem = _with_columns(problem, problem.frame, np.flatnonzero(kept), problem.model.options.nonparallel)
        return refitted(problem)
