"""Penalties on the likelihood."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxglm.errors import DataError


@dataclass(frozen=True)
class Firth:
    """Adds half the log determinant of the expected information: the log of Jeffreys' prior.

    Estimates stay finite under separation. For canonical links this is Firth's bias-reduced estimator, as in R's
    `brglm2` and `logistf`. For other links it is the mode under Jeffreys' prior, `brglm2`'s `type="MPL_Jeffreys"`.
    """

    def __str__(self) -> str:
        return "Firth (Jeffreys prior)"


@dataclass(frozen=True)
class ElasticNet:
    """Minimises `-loglik / nobs + alpha * (l1_ratio * sum(|b|) + (1 - l1_ratio) / 2 * sum(b^2))`.

    `b` holds every coefficient but the intercepts and thresholds, on the scale of the user's columns. An `l1_ratio`
    of 0 is ridge regression, and 1 is the lasso. As R's `glmnet(standardize=FALSE)`.
    """

    alpha: float
    l1_ratio: float = 0.5

    def __post_init__(self) -> None:
        if not isinstance(self.alpha, numbers.Real) or not 0 <= self.alpha < math.inf:
            raise DataError(f"alpha={self.alpha!r} should be one number that is not negative. See also penalty_path.")
        if not isinstance(self.l1_ratio, numbers.Real) or not 0 <= self.l1_ratio <= 1:
            raise DataError(f"l1_ratio={self.l1_ratio!r} should be from 0, for ridge, to 1, for the lasso.")

    def shrinkage(self, penalised: Any) -> "Shrinkage":
        return Shrinkage(self.alpha * self.l1_ratio * penalised, self.alpha * (1.0 - self.l1_ratio) * penalised)

    def __str__(self) -> str:
        return f"elastic net, alpha {self.alpha:.4g}, l1_ratio {self.l1_ratio:.4g}"


class Shrinkage(NamedTuple):
    """An elastic net's weight on each parameter, per unit of row weight."""

    lasso: Any
    ridge: Any

    def on_scale(self, scale: Any) -> "Shrinkage":
        """For the parameters times `scale`."""
        return Shrinkage(self.lasso / scale, self.ridge / scale**2)
