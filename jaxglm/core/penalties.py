"""Penalties on the likelihood."""

import math
import numbers
from dataclasses import dataclass
from typing import NamedTuple

import jax

from jaxglm.core.backend import Array
from jaxglm.errors import DataError


@dataclass(frozen=True)
class Firth:
    """Firth's penalty: maximise `loglik + log(det(expected information)) / 2`, which is the mode under Jeffreys' prior.

    Estimates stay finite under separation. For canonical links this is Firth's bias-reduced estimator, as in R's
    `brglm2` and `logistf`. For other links it is `brglm2`'s `type="MPL_Jeffreys"`.

    Examples:
        These two rows are separated, so the ordinary slope is infinite. Firth's is log(9), as if half a row were added
        to each cell of the table.

        >>> import jaxglm as jg
        >>> found = jg.core.fit([[0.0], [1.0]], [0, 1], "bernoulli", n_levels=2, penalty=jg.Firth())
        >>> print(f"{found.params[1]:.2f}")
        2.20
    """

    def __str__(self) -> str:
        return "Firth (Jeffreys prior)"


@dataclass(frozen=True)
class ElasticNet:
    """Shrink the slopes: minimise `-loglik / nobs + alpha * (l1_ratio * sum(|b|) + (1 - l1_ratio) / 2 * sum(b^2))`.

    `b` holds every coefficient but the intercepts and thresholds, on the scale of the user's columns. The estimates
    have no standard errors. It is R's `glmnet(standardize=FALSE)`.

    Args:
        alpha: The strength of the penalty. In `jaxglm.core` it may be traced, and the fit is differentiable in it.
        l1_ratio: From 0, for ridge regression, to 1, for the lasso, which sets some slopes to exactly zero.

    Examples:
        This one row is fitted exactly, so all that is left of its log-likelihood is the penalty on a slope of 2.

        >>> import jaxglm as jg
        >>> print(jg.core.loglik([0.0, 2.0], [[1.0]], [2.0], "gaussian", penalty=jg.ElasticNet(0.25, l1_ratio=1)))
        -0.5
    """

    alpha: float | jax.Array
    l1_ratio: float = 0.5

    def __post_init__(self) -> None:
        is_traced = isinstance(self.alpha, jax.Array) and not self.alpha.ndim
        if not is_traced and not (isinstance(self.alpha, numbers.Real) and 0 <= self.alpha < math.inf):
            raise DataError(f"alpha={self.alpha!r} should be one number that is not negative. See also penalty_path.")
        if not isinstance(self.l1_ratio, numbers.Real) or not 0 <= self.l1_ratio <= 1:
            raise DataError(f"l1_ratio={self.l1_ratio!r} should be from 0, for ridge, to 1, for the lasso.")

    def shrinkage(self, penalised: Array) -> "Shrinkage":
        """The weights of this penalty, where `penalised` marks the parameters that it applies to."""
        return Shrinkage(self.alpha * self.l1_ratio * penalised, self.alpha * (1.0 - self.l1_ratio) * penalised)

    def __str__(self) -> str:
        return f"elastic net, alpha {self.alpha:.4g}, l1_ratio {self.l1_ratio:.4g}"


class Shrinkage(NamedTuple):
    """An elastic net's weight on each parameter, per unit of row weight."""

    lasso: Array
    ridge: Array

    def on_scale(self, scale: Array) -> "Shrinkage":
        """The same penalty for parameters that are multiplied by `scale`."""
        return Shrinkage(self.lasso / scale, self.ridge / scale**2)
