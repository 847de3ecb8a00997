"""What the families of a numeric response share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from jaxglm.core.backend import Array, Scalar
from jaxglm.core.families.base import Family
from jaxglm.errors import DataError

Draw = Callable[[np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class NumericFamily(Family, ABC):
    """A family whose response is a number, such as a count or an amount, and not one of some levels."""

    numeric = True
    splits_stand_alone = True

    def n_predictors(self, n_levels: int) -> int:
        return 1

    def intercept_names(self, levels: Sequence[str]) -> list[str]:
        return ["Intercept"]

    def has_limits(self, per_split: bool) -> bool:
        return False

    @abstractmethod
    def expectation(self, z: Array) -> Array:
        """Each row's mean response."""

    @abstractmethod
    def sampler(self, z: np.ndarray, dispersion: float) -> Draw:
        """What draws a new response for each row from a NumPy generator."""

    def draw(self, key: jax.Array, z: Array, dispersion: Scalar) -> Array:
        """A new response for each row from a JAX key, in a way that can be traced."""
        raise DataError(f"The {self.title} family cannot draw its response in JAX.")

    def variance(self, mean: Array) -> Array:
        """The variance function V, such that the response's variance is the dispersion times V(mean)."""
        raise DataError(f"The {self.title} family does not know the variance of its response.")

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: float) -> tuple[np.ndarray, ...]:
        """The chances of less than `y`, of exactly `y`, and of more."""
        raise DataError(f"The {self.title} family does not know the distribution function of its response.")
