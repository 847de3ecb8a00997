"""Regression for counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxglm.core.backend import Array, Scalar, log_gamma, namespace
from jaxglm.core.families.numeric import Draw, NumericFamily


@dataclass(frozen=True)
class Poisson(NumericFamily):
    """Regression for counts: `log E(y) = intercept + x'b + offset`, where the variance equals the mean.

    `exp(slope)` is a rate ratio, and the offset is usually the log of an exposure. It is R's `glm(family=poisson)`.

    Examples:
        With an intercept of 0 and a slope of 1, this is the mean at x = 1.

        >>> import jaxglm as jg
        >>> fitted = jg.core.probs([0.0, 1.0], [[1.0]], None, jg.Poisson())
        >>> [round(value, 3) for value in fitted[0].tolist()]
        [2.718]
    """

    title = "Poisson"
    counts_events = True
    has_log_link = True

    @property
    def canonical(self) -> bool:
        return True

    def relative_loglik(self, z: Array, y: Array) -> Array:
        return y * (z[0] - jnp.log(jnp.where(y > 0, y, 1))) - (jnp.exp(z[0]) - y)

    def saturated_loglik(self, y: Array) -> Array:
        xp = namespace(y)
        return y * xp.log(xp.where(y > 0, y, 1)) - y - log_gamma(y + 1)

    def information_scale(self, mean: Scalar) -> Scalar:
        return mean

    def has_limits(self, per_split: bool) -> bool:
        return True

    def limit_loglik(self, z: Array, y: Array, possible: Array) -> Array:
        return jnp.where(possible[1], self.relative_loglik(jnp.where(possible[1], z, 0), y), 0)

    def dominance_pairs(self, y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        """No mean may rise for ever, and only that of a zero count may fall."""
        zero = np.zeros(len(y), int)
        return np.stack([zero, zero + (y > 0)]), np.stack([zero + 1, zero])

    def start(self, observed: Array) -> Array:
        xp = namespace(observed)
        return xp.log(xp.where(observed > 0, observed, 1))

    def expectation(self, z: Array) -> Array:
        return jnp.exp(z[0])

    def sampler(self, z: np.ndarray, dispersion: float) -> Draw:
        return lambda generator: generator.poisson(np.exp(z[0]))

    def draw(self, key: jax.Array, z: Array, dispersion: Scalar) -> Array:
        return jax.random.poisson(key, jnp.exp(z[0]))

    def variance(self, mean: Array) -> Array:
        return mean

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: float) -> tuple[np.ndarray, ...]:
        exactly = np.exp(special.xlogy(y, mean) - mean - special.gammaln(y + 1))
        return np.where(y > 0, special.pdtr(y - 1, mean), 0), exactly, special.pdtrc(y, mean)

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [f"log E({response}) = Intercept + x'b", "exp(slope) is a rate ratio."]
