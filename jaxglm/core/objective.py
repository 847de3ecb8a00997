"""`Objective`: a model's penalised log-likelihood on some data, as a function of its coefficients."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import jax
import numpy as np

from jaxglm.core import derivatives as exact
from jaxglm.core import newton
from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.data import Data, Kernel, RowSummary
from jaxglm.core.derivatives import Derivatives
from jaxglm.core.form import ModelForm
from jaxglm.core.information import among, inverse_among, log_determinant, plus_diagonal
from jaxglm.core.solution import Solution
from jaxglm.core.spec import ModelSpec

Held = TypeVar("Held", bound=Data, covariant=True)


@dataclass(frozen=True)
class Objective(Generic[Held]):
    """Every way of fitting maximises one of these. Its log-likelihood is relative to the saturated model's."""

    spec: ModelSpec
    data: Held

    @property
    def form(self) -> ModelForm:
        return self.spec.form

    def with_spec(self, **changes: Any) -> Self:
        return replace(self, spec=self.spec._replace(**changes))

    @cached_property
    def summary(self) -> RowSummary:
        return self.data.summary(self.form)

    @property
    def total_weight(self) -> Any:
        return self.summary.counts.sum()

    @property
    def eps(self) -> float:
        return float(np.finfo(self.data.dtype).eps)

    @property
    def scales(self) -> newton.Scales:
        family, (*_, mean, spread, _) = self.form.family, self.summary
        unit = spread + (spread == 0) if family.is_quadratic else 1
        return newton.Scales(unit, self.total_weight * family.information_scale(mean), self.eps)

    def default_tolerance(self) -> Any:
        return newton.default_tolerance(self.scales.information, self.eps, inexact=self.spec.is_penalised)

    def start(self, intercepts: Array | None = None) -> Any:
        """Slopes of zero, and by default the intercepts that reproduce the response's distribution."""
        form, constraints, summary = self.form, self.spec.constraints, self.summary
        xp, dtype = namespace(summary.counts), summary.counts.dtype
        if intercepts is None:
            intercepts = form.family.start(xp.asarray(summary.mean)[None] if form.family.numeric else summary.counts)
        intercepts = intercepts - form.family.slope_sign * form.spread(summary.offset * xp.ones(1, dtype))
        intercepts = intercepts if constraints is None else constraints.intercepts_back @ intercepts
        start = xp.concatenate([intercepts, xp.zeros(len(self.spec.free) - form.n_intercepts)])
        return xp.where(self.spec.free, start, 0).astype(dtype)

    def total(self, kernel: Kernel, *arguments: Array) -> Any:
        """The sum of `kernel` over the rows, with its arguments and results in the model's coefficients."""
        found = self.data.total(kernel, self.form, *map(self.spec.expand, arguments))
        return found if self.spec.constraints is None else jax.tree.map(self.spec.pullback, found)

    def score(self, params: Array) -> Any:
        return self.total(exact.score, params)

    def value_and_score(self, params: Array) -> tuple[Any, Any]:
        return self.total(exact.value_and_score, params)

    def derivatives(self, params: Array) -> Derivatives:
        return self.total(exact.packed_derivatives, params)

    def score_and_information(self, params: Array) -> Derivatives:
        """With zero in place of the log-likelihood, which saves its logarithms."""
        return self.total(exact.score_and_information, params)

    def penalised(self, params: Array, at: Derivatives | None = None) -> Derivatives:
        """The derivatives with the smooth part of the penalty, from those `at` the same point without it.

        Firth's penalty is left out of the information, to which it adds little unless the data are sparse.
        """
        spec, at = self.spec, self.derivatives(params) if at is None else at
        if spec.firth is not None:
            expected = at.information if spec.form.canonical else self.total(exact.expected_information, params)
            bonus = log_determinant(among(expected, spec.firth)) / 2
            pull = self.total(exact.jeffreys_score, params, inverse_among(expected, spec.firth))
            return Derivatives(at.loglik + bonus, at.score + pull, expected)
        if spec.shrinkage is not None:
            ridge = self.total_weight * spec.shrinkage.ridge
            value, score = at.loglik - (ridge * params**2).sum() / 2, at.score - ridge * params
            return Derivatives(value, score, plus_diagonal(at.information, ridge))
        return at

    def maximise(
        self,
        start: Array,
        tol: Scalar,
        max_iter: Array | int,
        information: Array | None = None,
        reach: Scalar | None = None,
    ) -> Solution:
        """Climb from `start` to a maximum of the penalised likelihood.

        Args:
            information: That of a similar problem, to serve every step in place of the exact one.
            reach: Rows that lie further than this from the centre are left out.
        """

        def evaluate(params: Array) -> Derivatives:
            if information is not None:
                return self.penalised(params, Derivatives(*self.value_and_score(params), information))
            if reach is not None:
                limit = namespace(params).asarray(reach, params.dtype)
                return self.penalised(params, self.total(exact.trimmed_derivatives, params, limit))
            return self.penalised(params)

        spec = self.spec
        lasso = None if spec.shrinkage is None else self.total_weight * spec.shrinkage.lasso
        inexact = spec.firth is not None or information is not None
        return newton.maximise(evaluate, start, spec.free, tol, max_iter, self.scales, lasso=lasso, inexact=inexact)

    def unpenalised(self, found: Solution) -> Solution:
        """With the log-likelihood, and under Firth's penalty the inverse information, of the data alone."""
        if self.spec.firth is not None:
            at = self.derivatives(found.params)
            return found._replace(loglik=at.loglik, cov=inverse_among(at.information, self.spec.free))
        return found if self.spec.shrinkage is None else found._replace(loglik=self.value_and_score(found.params)[0])

    def full_loglik(self, relative: Scalar) -> Any:
        """The log-likelihood to report, from the one that is maximised."""
        family = self.form.family
        if not family.numeric:
            return family.full_loglik(relative, 0, 0) if family.has_dispersion else relative
        total = self.summary.nobs if family.has_precision_weights else self.total_weight
        return family.full_loglik(relative, self.data.saturated_loglik(self.form), total)
