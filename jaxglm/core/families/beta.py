"""Regression for shares that lie strictly between 0 and 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.families.numeric import Draw, NumericFamily
from jaxglm.core.special import log_logistic_cdf, stirling_error


@dataclass(frozen=True)
class Beta(NumericFamily):
    """Regression for shares: `logit E(y) = intercept + x'b + offset`.

    The variance is `mean (1 - mean) / (1 + precision)`.

    The log of the precision is estimated with the slopes, as `precision: Intercept`, and
    `formulas={"precision": "~ g"}` gives it terms. It is R's `betareg` with a log link for the precision.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit_arrays([[0], [0], [1], [1]], [0.2, 0.4, 0.6, 0.8], jg.Beta())
        >>> fit.predict([[0], [1]]).round(2).tolist()
        [0.3, 0.7]
    """

    title = "Beta"
    takes_predictors_apart = True
    support = "shares strictly between 0 and 1", "For shares that reach 0 or 1 use Bernoulli, and for amounts Gamma."

    @property
    def predictor_names(self) -> tuple[str, ...]:
        return "mean", "precision"

    def allows(self, y: Array) -> Array:
        return (y > 0) & (y < 1)

    def relative_loglik(self, z: Array, y: Array) -> Array:
        """The whole log-density. Stirling's formula cancels the large terms of its three log-gamma functions."""
        log_mean, log_rest, log_y, log_other = (
            log_logistic_cdf(z[0]),
            log_logistic_cdf(-z[0]),
            jnp.log(y),
            jnp.log1p(-y),
        )
        first, second = jnp.exp(z[1] + log_mean), jnp.exp(z[1] + log_rest)
        divergence = first * (log_mean - log_y) + second * (log_rest - log_other)
        errors = stirling_error(jnp.exp(z[1])) - stirling_error(first) - stirling_error(second)
        return (z[1] + log_mean + log_rest - float(np.log(2 * np.pi))) / 2 - divergence + errors - log_y - log_other

    def row_deviance(self, z: Array, y: Array) -> Array:
        """As in betareg. A mean of y is not quite the most likely one, so the difference may have either sign."""
        return 2 * abs(self.relative_loglik(jnp.stack([jnp.log(y / (1 - y)), z[1]]), y) - self.relative_loglik(z, y))

    def start(self, observed: Array) -> Array:
        xp = namespace(observed)
        return xp.log(xp.concatenate([observed / (1 - observed), 1 / (observed * (1 - observed))]))

    def expectation(self, z: Array) -> Array:
        return jax.nn.sigmoid(z[0])

    def variance(self, mean: Array, *others: Array) -> Array:
        return mean * (1 - mean) / (1 + namespace(mean).exp(others[0]))

    def sampler(self, z: np.ndarray, dispersion: Scalar) -> Draw:
        shapes, limits = np.exp(z[1]) * special.expit([z[0], -z[0]]), np.finfo(float)
        return lambda generator: np.clip(generator.beta(*shapes), limits.tiny, 1 - limits.epsneg)

    def draw(self, key: jax.Array, z: Array, dispersion: Scalar) -> Array:
        first, second = (jnp.exp(z[1]) * jax.nn.sigmoid(side) for side in (z[0], -z[0]))
        return jax.random.beta(key, first, second, dtype=z.dtype)

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: Scalar, *others: np.ndarray) -> tuple[np.ndarray, ...]:
        first, second = np.exp(others[0]) * [mean, 1 - mean]
        return special.betainc(first, second, y), np.zeros_like(mean), special.betaincc(first, second, y)

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [f"logit E({response}) = Intercept + x'b", "The variance is mean (1 - mean) / (1 + exp(precision))."]
