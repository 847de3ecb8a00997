"""Candidates that come with their product with a term of the model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxglm.core.rows import Rows
from jaxglm.core.solution import Status
from jaxglm.engine.batch import driver
from jaxglm.engine.problem import Problem
from jaxglm.errors import DataError, listing
from jaxglm.formula.candidates import Candidates
from jaxglm.formula.design import MAIN
from jaxglm.inference.scan import table
from jaxglm.inference.scan.findings import Findings
from jaxglm.inference.scan.null import CANDIDATE, NullModel, Widened


@dataclass(frozen=True)
class Interaction:
    null: NullModel
    term: str

    def __post_init__(self) -> None:
        if not self._places:
            terms = listing(self.null.model.design.terms) or "none"
            raise DataError(f"interact={self.term!r} must be a term of the model, whose terms are {terms}.")
        if self.null.model.options.is_robust:
            raise DataError("scan(interact=) does not take a sandwich, as a product may rest on too few units.")
        if not self.null.has_one_slope:
            raise DataError(
                "scan(interact=) needs one slope for each candidate, so not Categorical or nonparallel=True."
            )

    @cached_property
    def _places(self) -> list[int]:
        """Of the term's columns."""
        model = self.null.model
        own = [regressor.part == MAIN and regressor.term == self.term for regressor in model.design.regressors]
        return np.flatnonzero(np.array(own, bool) & ~model.aliasing.aliased).tolist()

    @cached_property
    def _labels(self) -> list[str]:
        return [self.null.model.design.columns[place] for place in self._places]

    @cached_property
    def _wide(self) -> Widened:
        return self.null.widened([CANDIDATE, *(f"{CANDIDATE}:{label}" for label in self._labels)])

    @cached_property
    def _X(self) -> np.ndarray:
        """The null model's, on the user's scale, as (columns, rows)."""
        return np.ascontiguousarray(self.null.problem.loaded.user_rows(self.null.used).T)

    def _added(self, values: np.ndarray) -> np.ndarray:
        """From (candidates, rows) to (candidates, columns, rows)."""
        return np.concatenate([values[:, None], values[:, None] * self._X[self._places]], axis=1)

    def columns(self, source: Candidates, alone: Findings, by_likelihood: bool) -> table.Columns:
        """The products' estimates and tests, given the findings without them."""
        found, df = self._fit(source, alone), len(self._labels)
        results = found.results
        if by_likelihood:
            own, joint = (table.likelihood_ratio(results, less) for less in (alone.results.loglik, alone.null_loglik))
        else:
            own, joint = (table.quadratic_form(results, slice(first, None)) for first in (1, 0))
        columns = {}
        for place, label in enumerate(self._labels, 1):
            suffix = f": {label}" * (df > 1)
            columns[f"interaction_estimate{suffix}"] = results.coef[:, place]
            columns[f"interaction_std_error{suffix}"] = np.sqrt(results.cov[:, place, place])
        for prefix, squared, count in (("interaction_", own, df), ("joint_", joint, df + 1)):
            columns[f"{prefix}statistic"] = squared
            columns |= table.p_values(table.log_p_of(squared, count, results.df), prefix)
        return columns | {"interaction_status": results.status}

    def _fit(self, source: Candidates, alone: Findings) -> Findings:
        null, wide = self.null, self._wide
        found = Findings(null, len(source.names), wide.names)
        results, found.null_loglik = found.results, alone.null_loglik
        results.mark(np.flatnonzero(alone.results.status == Status.TOO_FEW), Status.TOO_FEW)

        def problem_of(number: int) -> Problem:
            values, missing = source.columns(np.array([number]))
            problem = null.problem_on(~missing[0], wide, self._added(values)[0])
            is_aliased[number] = not problem.model.identified[-len(wide.names) :].all()
            return problem

        is_aliased = np.zeros(len(source.names), bool)
        if null.possible is None:
            for done, fits in self._batch(source).solve(results.pending()):
                results.keep(done, wide.names, fits.of_params(wide.places))
        results.fit_singly(problem_of)
        found.settle_statuses()
        results.status[is_aliased] = Status.TOO_FEW
        results.coef[results.status == Status.TOO_FEW] = results.cov[results.status == Status.TOO_FEW] = np.nan
        return found

    def _batch(self, source: Candidates) -> driver.Batch:
        """Each member has a matrix of its own."""
        null, wide = self.null, self._wide
        model, data, aliased = null.model, null.problem.data, np.pad(null.model.aliasing.aliased, (0, len(wide.names)))
        tiling = driver.member_tiling(model.form, len(null.used), len(aliased), len(source.names), data.placement)
        shared = driver.shared_rows(null.problem.frame, data.matrix, null.used, tiling, model.form, data.y[null.used])

        def own_rows(numbers: np.ndarray) -> Rows:
            values, missing = source.columns(numbers)
            X = np.concatenate([np.broadcast_to(self._X, (len(numbers), *self._X.shape)), self._added(values)], axis=1)
            return Rows(X=tiling.matrices(X), weights=tiling.vectors(null.weights * ~missing))

        spec = wide.structure.spec(model.options.penalty, aliased)
        return driver.Batch(spec, wide.frame, tiling, shared._replace(X=None), own_rows, model.options.for_refits)
