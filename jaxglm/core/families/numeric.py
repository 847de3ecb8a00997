"""What the families of a numeric response share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jax import Array

from jaxglm.core.families.base import Family
from jaxglm.errors import DataError

Draw = Callable[[np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class NumericFamily(Family, ABC):
    """`y` is the response itself, and there are no levels."""

    numeric = True
    splits_stand_alone = True

    def n_predictors(self, n_levels: int) -> int:
        return 1

    def intercept_names(self, levels: Sequence[str]) -> list[str]:
        return ["Intercept"]

    @abstractmethod
    def expectation(self, z: Array) -> Array:
        """Each row's mean response."""

    @abstractmethod
    def sampler(self, z: np.ndarray, dispersion: float) -> Draw:
        """What draws a new response for each row."""

    def variance(self, mean: np.ndarray) -> np.ndarray:
        """Up to the dispersion."""
        raise DataError(f"The {self.title} family does not know the variance of its response.")

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: float) -> tuple[np.ndarray, ...]:
        """The chances of less than `y`, of exactly `y`, and of more."""
        raise DataError(f"The {self.title} family does not know the distribution function of its response.")
