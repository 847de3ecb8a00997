"""Regression for counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxglm.core.backend import log_gamma, namespace
from jaxglm.core.families.numeric import Draw, NumericFamily


@dataclass(frozen=True)
class Poisson(NumericFamily):
    """log E(y) = x'b + offset. As R's `glm(family=poisson)`."""

    title = "Poisson"
    counts_events = True

    @property
    def canonical(self) -> bool:
        return True

    def loglik(self, z: Array, y: Array) -> Array:
        return y * (z[0] - jnp.log(jnp.where(y > 0, y, 1))) - (jnp.exp(z[0]) - y)

    def saturated(self, y: Any) -> Any:
        xp = namespace(y)
        return y * xp.log(xp.where(y > 0, y, 1)) - y - log_gamma(y + 1)

    def limit_loglik(self, z: Array, y: Array, possible: Array) -> Array:
        return jnp.where(possible[1], self.loglik(jnp.where(possible[1], z, 0), y), 0)

    def contests(self, y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        """No mean may rise for ever, and only that of a zero count may fall."""
        zero = np.zeros(len(y), int)
        return np.stack([zero, zero + (y > 0)]), np.stack([zero + 1, zero])

    def start(self, observed: Any) -> Any:
        xp = namespace(observed)
        return xp.log(xp.where(observed > 0, observed, 1))

    def expectation(self, z: Array) -> Array:
        return jnp.exp(z[0])

    def sampler(self, z: np.ndarray, dispersion: float) -> Draw:
        return lambda generator: generator.poisson(np.exp(z[0]))

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: float) -> tuple[np.ndarray, ...]:
        exactly = np.exp(special.xlogy(y, mean) - mean - special.gammaln(y + 1))
        return np.where(y > 0, special.pdtr(y - 1, mean), 0), exactly, special.pdtrc(y, mean)

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [f"log E({response}) = Intercept + x'b", "exp(slope) is a rate ratio."]
