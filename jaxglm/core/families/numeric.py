"""What the families of a numeric response share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.core.backend import Array, Scalar
from jaxglm.core.families.base import Family, against_zero
from jaxglm.errors import DataError, listing

Draw = Callable[[np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class NumericFamily(Family, ABC):
    """A family whose response is a number, such as a count or an amount, and not one of some levels."""

    numeric = True
    splits_stand_alone = True
    #: What `allows` accepts, in words, and what to use for other values.
    support: ClassVar[tuple[str, str]] = "counts", "For numbers that may be negative, use Gaussian."

    def n_predictors(self, n_levels: int) -> int:
        return 1 + len(self.other_predictors)

    def intercept_names(self, levels: Sequence[str]) -> list[str]:
        return ["Intercept", *(f"{name}: Intercept" for name in self.other_predictors)]

    def has_limits(self, per_split: bool) -> bool:
        return False

    def dominance_pairs(self, y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        return against_zero(y, n_levels)

    def limit_loglik(self, z: Array, y: Array, possible: Array) -> Array:
        return jnp.where(possible[1], self.relative_loglik(jnp.where(possible[1], z, 0), y), 0)

    def allows(self, y: Array) -> Array:
        """Which of these finite responses the family can have."""
        return (y >= 0) | (not self.counts_events)

    def check_response(self, name: str, y: np.ndarray) -> None:
        """Refuse values outside the support. Missing ones are NaN."""
        if not (allowed := self.allows(y)).all() and (strays := y[~allowed & ~np.isnan(y)]).size:
            needs, remedy = self.support
            raise DataError(
                f"The {self.title} family needs {needs}, but {name!r} holds {listing(strays.tolist(), 3)}. {remedy}"
            )

    def row_deviance(self, z: Array, y: Array) -> Array:
        """Each row's deviance at the fitted values of any further predictors, for its residual."""
        return -2 * self.relative_loglik(z, y)

    @abstractmethod
    def expectation(self, z: Array) -> Array:
        """Each row's mean response."""

    @abstractmethod
    def sampler(self, z: np.ndarray, dispersion: Scalar) -> Draw:
        """What draws a new response for each row from a NumPy generator."""

    def draw(self, key: jax.Array, z: Array, dispersion: Scalar) -> Array:
        """A new response for each row from a JAX key, in a way that can be traced."""
        raise DataError(f"The {self.title} family cannot draw its response in JAX.")

    def variance(self, mean: Array, *others: Array) -> Array:
        """The variance function V, such that the response's variance is the dispersion times V(mean).

        `others` are any further predictors, here and in `tails`.
        """
        raise DataError(f"The {self.title} family does not know the variance of its response.")

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: Scalar, *others: np.ndarray) -> tuple[np.ndarray, ...]:
        """The chances of less than `y`, of exactly `y`, and of more."""
        raise DataError(f"The {self.title} family does not know the distribution function of its response.")
