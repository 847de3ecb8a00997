"""Regression for positive amounts."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.families.mean import MeanFamily
from jaxglm.core.families.numeric import Draw
from jaxglm.core.special import stirling_error


@dataclass(frozen=True)
class Gamma(MeanFamily):
    """Regression for positive amounts, such as costs, whose standard deviation is in proportion to their mean.

    With the log link, `exp(slope)` is a ratio of means. The dispersion, the squared coefficient of variation, is
    Pearson's estimate. It is R's `glm(family=Gamma("log"))`.

    Args:
        link: `"log"`, `"inverse"`, `"identity"` or `"sqrt"`.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit_arrays([[0], [0], [1], [1]], [1, 3, 4, 8], jg.Gamma())
        >>> fit.tidy(exponentiate=True).estimate.round(3).tolist()
        [2.0, 3.0]
    """

    title = "Gamma"
    support = "positive numbers", "For amounts with zeros use Tweedie(1.5), and for negative ones Gaussian('log')."

    @property
    def has_dispersion(self) -> bool:
        return True

    @property
    def canonical(self) -> bool:
        return self.link == "inverse"

    @property
    def is_concave(self) -> bool:
        return self.link in ("log", "inverse")

    def allows(self, y: Array) -> Array:
        return y > 0

    def relative_loglik(self, z: Array, y: Array) -> Array:
        log_mean = self.log_mean(z)
        return 1 + (jnp.log(y) - log_mean) - y * jnp.exp(-log_mean)

    def saturated_loglik(self, y: Array) -> Array:
        return -namespace(y).log(y)

    def full_loglik(self, relative: Scalar, saturated: Scalar, total_weight: Scalar) -> Scalar:
        """As in R, the dispersion here is the mean deviance. With precision weights no sum over the rows gives it."""
        if self.precision_weighted:
            return relative + np.nan
        xp = namespace(relative)
        shape = xp.asarray(total_weight / (2 * abs(relative)))
        return saturated + total_weight * ((xp.log(shape / (2 * np.pi)) - 1) / 2 - stirling_error(shape))

    def variance(self, mean: Array, *others: Array) -> Array:
        return mean**2

    def sampler(self, z: np.ndarray, dispersion: Scalar) -> Draw:
        scale = dispersion * self.expectation(z)
        return lambda generator: generator.gamma(1 / dispersion, scale).clip(np.finfo(float).tiny)

    def draw(self, key: jax.Array, z: Array, dispersion: Scalar) -> Array:
        return jax.random.gamma(key, 1 / dispersion, z[0].shape, z.dtype) * dispersion * self.expectation(z)

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: Scalar, *others: np.ndarray) -> tuple[np.ndarray, ...]:
        shape, scaled = 1 / dispersion, y / mean / dispersion
        return special.gammainc(shape, scaled), np.zeros_like(mean), special.gammaincc(shape, scaled)
