"""Linear regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array
from scipy import special

from jaxglm.core.backend import namespace
from jaxglm.core.families.numeric import Draw, NumericFamily


@dataclass(frozen=True)
class Gaussian(NumericFamily):
    """E(y) = x'b + offset, with a constant variance. As R's `glm(family=gaussian)`."""

    title = "Gaussian"
    has_dispersion = True

    @property
    def canonical(self) -> bool:
        return True

    def loglik(self, z: Array, y: Array) -> Array:
        return -((y - z[0]) ** 2) / 2

    def full_loglik(self, loglik: Any, total_weight: Any) -> Any:
        xp = namespace(loglik)
        return -total_weight / 2 * (xp.log(-4 * xp.pi * xp.minimum(loglik, 0) / total_weight) + 1)

    def has_limits(self, per_split: bool) -> bool:
        return False

    def start(self, observed: Any) -> Any:
        return observed

    def expectation(self, z: Array) -> Array:
        return z[0]

    def sampler(self, z: np.ndarray, dispersion: float) -> Draw:
        return lambda generator: generator.normal(z[0], np.sqrt(dispersion))

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: float) -> tuple[np.ndarray, ...]:
        standardised = (y - mean) / np.sqrt(dispersion)
        return special.ndtr(standardised), np.zeros_like(mean), special.ndtr(-standardised)

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [f"E({response}) = Intercept + x'b", "A positive slope means a higher mean."]
