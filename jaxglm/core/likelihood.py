"""A penalised likelihood in a model's own coefficients, whoever holds the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax

from jaxglm.core import derivatives as exact
from jaxglm.core import newton
from jaxglm.core.backend import log_determinant, namespace, plus_diagonal
from jaxglm.core.derivatives import Derivatives
from jaxglm.core.layout import Layout, Ties
from jaxglm.core.penalties import Shrinkage

Quantity = Literal["y", "offset", "size", "saturated"]


@dataclass(frozen=True, kw_only=True)
class Objective:
    """What is to be maximised, apart from the rows."""

    layout: Layout
    free: Any  # the parameters to estimate
    ties: Ties | None = None
    firth: Any = None  # the parameters whose information enters Firth's penalty; pinning one leaves it in
    shrinkage: Shrinkage | None = None

    @property
    def is_penalised(self) -> bool:
        return self.firth is not None or self.shrinkage is not None

    def untied(self, values: Any) -> Any:
        """Coefficients, or their covariance, in the layout's parameters."""
        return values if self.ties is None else _on_each_axis(self.ties.matrix, values)

    def tied(self, derivative: Any) -> Any:
        """From a derivative of any order in the layout's parameters to that in the coefficients."""
        return derivative if self.ties is None else _on_each_axis(self.ties.matrix.T, derivative)


@dataclass(frozen=True, kw_only=True)
class Likelihood(Objective, ABC):
    """A single fit sums over its rows from the host, and a member of a batch does so traced. The rest is shared."""

    @abstractmethod
    def mean(self, quantity: Quantity) -> Any:
        """The weighted mean over the rows; see `row_quantity`."""

    @property
    @abstractmethod
    def counts(self) -> Any:
        """The total weight of each level; of a numeric response, just the total."""

    @property
    @abstractmethod
    def dtype(self) -> Any: ...

    @abstractmethod
    def sum_over_rows(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The sum of `function(layout, *arguments, rows)` over blocks of rows, in the layout's parameters, unpacked."""

    @abstractmethod
    def cluster_scores(self, params: Any) -> tuple[Any, Any] | None:
        """Each cluster's score in the layout's parameters, as (clusters, parameters), and how many have rows.

        Without clusters, each row of a table of counts is one. None if there are neither.
        """

    @property
    def total_weight(self) -> Any:
        return self.counts.sum()

    @property
    def unit(self) -> Any:
        """The size of the predictors, where they are in the response's own units."""
        if not self.layout.family.has_dispersion:
            return 1
        size = self.mean("size")
        return size + (size == 0)

    def default_tolerance(self) -> Any:
        return newton.default_tolerance(self.total_weight, self.dtype, inexact=self.is_penalised)

    def start(self) -> Any:
        layout = self.layout
        observed = self.mean("y")[None] if layout.family.numeric else self.counts
        start = layout.start(observed, self.mean("offset"), len(layout.split(self.free)[1]), self.ties)
        return namespace(start).where(self.free, start, 0)

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`sum_over_rows`, in the coefficients."""
        found = self.sum_over_rows(function, *map(self.untied, arguments))
        return found if self.ties is None else jax.tree.map(self.tied, found)

    def score(self, params: Any) -> Any:
        return self.total(exact.score, params)

    def value_and_score(self, params: Any) -> tuple[Any, Any]:
        return self.total(exact.value_and_score, params)

    def derivatives(self, params: Any) -> Derivatives:
        return self.total(exact.packed_derivatives, params)

    def penalised(self, params: Any, information: Any = None) -> Derivatives:
        """With the smooth part of the penalty. A given `information` saves computing it.

        Firth's penalty is left out of the information, to which it adds little unless the data are sparse.
        """
        at = (
            self.derivatives(params) if information is None else Derivatives(*self.value_and_score(params), information)
        )
        if self.firth is not None:
            expected = at.information if self.layout.canonical else self.total(exact.expected_information, params)
            bonus = log_determinant(newton.among(expected, self.firth)) / 2
            pull = self.total(exact.jeffreys_score, params, newton.inverse_among(expected, self.firth))
            return Derivatives(at.loglik + bonus, at.score + pull, expected)
        if self.shrinkage is not None:
            ridge = self.total_weight * self.shrinkage.ridge
            return Derivatives(
                at.loglik - (ridge * params**2).sum() / 2,
                at.score - ridge * params,
                plus_diagonal(at.information, ridge),
            )
        return at

    def maximise(self, start: Any, tol: Any, max_iter: Any, information: Any = None) -> newton.Maximum:
        """The maximum of the penalised likelihood. With `information`, that of a similar problem serves every step."""
        return newton.maximise(
            lambda params: self.penalised(params, information),
            start,
            self.free,
            tol,
            max_iter,
            lasso=None if self.shrinkage is None else self.total_weight * self.shrinkage.lasso,
            inexact=self.firth is not None or information is not None,
            unit=self.unit,
        )

    def unpenalised(self, found: newton.Maximum) -> newton.Maximum:
        """With the log-likelihood and the inverse information of the data alone, at a penalised maximum."""
        if self.firth is not None:
            at = self.derivatives(found.params)
            return found._replace(loglik=at.loglik, cov=newton.inverse_among(at.information, self.free))
        return found if self.shrinkage is None else found._replace(loglik=self.value_and_score(found.params)[0])

    def is_curved(self, found: newton.Maximum) -> Any:
        """Whether the score really falls, along the flattest direction, as the information says it should.

        Far along a likelihood that rises for ever, rounding can give a score of zero and any information. The
        families that ship are free of that or have their limits found exactly, so only the others pay for this.
        """
        if self.layout.has_limits or self.layout.family.has_dispersion or self.firth is not None:
            return True
        xp, variances = namespace(found.cov), found.cov.diagonal()
        variance, direction = variances.max(), found.cov[variances.argmax()] / variances.max()
        length = xp.minimum(1, xp.sqrt(variance)) / 100
        moved = found.params + length * direction
        score = self.score(moved)
        if self.shrinkage is not None:
            score = score - self.total_weight * (
                self.shrinkage.ridge * moved + self.shrinkage.lasso * xp.sign(found.params)
            )
        return xp.abs(1 + variance * (score * direction).sum() / length) < 0.2

    def full_loglik(self, loglik: Any) -> Any:
        family = self.layout.family
        return (
            family.full_loglik(loglik + self.total_weight * self.mean("saturated"), self.total_weight)
            if family.numeric
            else loglik
        )


def row_quantity(layout: Layout, quantity: Quantity, y: Any, offset: Any) -> Any:
    if quantity == "size":
        return abs(y) + abs(offset)
    return layout.family.saturated(y) if quantity == "saturated" else {"y": y, "offset": offset}[quantity]


def _on_each_axis(matrix: Any, values: Any) -> Any:
    return values if values.ndim == 0 else matrix @ values if values.ndim == 1 else matrix @ values @ matrix.T
