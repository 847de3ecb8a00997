"""Regression for amounts whose variance is a power of their mean."""

import math
import numbers
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxglm.core.backend import Array, Scalar
from jaxglm.core.families.gamma import Gamma
from jaxglm.core.families.mean import MeanFamily
from jaxglm.core.families.numeric import Draw
from jaxglm.errors import DataError


@dataclass(frozen=True)
class _Power:
    """It is a base class so that `power` comes before `link` among the arguments."""

    power: float


@dataclass(frozen=True)
class Tweedie(MeanFamily, _Power):
    """Regression for amounts whose variance is `dispersion * mean ** power`. It is R's `statmod::tweedie`.

    With a power between 1 and 2 the response is a Poisson sum of gamma amounts, such as a year's claims, and may be
    zero. From 2 on it is positive: 2 is the gamma distribution, and 3 the inverse Gaussian. The dispersion is Pearson's
    estimate. The density has no closed form, so `loglik` and `aic` are NaN.

    Args:
        power: A number above 1.
        link: `"log"`, `"inverse"`, `"identity"` or `"sqrt"`.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit_arrays([[0], [0], [1], [1]], [0, 4, 3, 9], jg.Tweedie(1.5))
        >>> fit.tidy(exponentiate=True).estimate.round(3).tolist()
        [2.0, 3.0]
    """

    title = "Tweedie"
    support = "amounts above 0, or with a power under 2 also 0", "Use such a power, or else Gaussian('log')."

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.power, numbers.Real) and 1 < self.power < math.inf):
            raise DataError(f"power={self.power!r} should be a number above 1. For a power of 1, use 'quasipoisson'.")
        vars(self).update(power=float(self.power))

    @property
    def has_dispersion(self) -> bool:
        return True

    @property
    def is_concave(self) -> bool:
        return self.has_log_link and self.power <= 2

    def has_limits(self, per_split: bool) -> bool:
        return self.has_log_link and self.power < 2

    def allows(self, y: Array) -> Array:
        return y >= 0 if self.power < 2 else y > 0

    def relative_loglik(self, z: Array, y: Array) -> Array:
        if self.power == 2:
            return Gamma(self.link).relative_loglik(z, y)
        first, second, log_mean = 1 - self.power, 2 - self.power, self.log_mean(z)
        best = jnp.where(y > 0, jnp.exp(second * jnp.log(jnp.where(y > 0, y, 1))), 0) / (first * second)
        return y * jnp.exp(first * jnp.where(y > 0, log_mean, 0)) / first - jnp.exp(second * log_mean) / second - best

    def variance(self, mean: Array, *others: Array) -> Array:
        if self.power >= 2 or not isinstance(mean, jax.Array):
            return mean**self.power
        return jnp.exp(self.power * jnp.log(mean))  # several times faster than XLA's power

    def sampler(self, z: np.ndarray, dispersion: Scalar) -> Draw:
        mean = self.expectation(z)
        if self.power == 2:
            return Gamma(self.link).sampler(z, dispersion)
        if self.power == 3:
            return lambda generator: generator.wald(mean, 1 / dispersion)
        rate, shape, scale = self._compound(mean, dispersion)
        return lambda generator: generator.gamma(shape * generator.poisson(rate), scale)

    def draw(self, key: jax.Array, z: Array, dispersion: Scalar) -> Array:
        mean = self.expectation(z)
        if self.power == 2:
            return Gamma(self.link).draw(key, z, dispersion)
        if self.power == 3:
            return jax.random.wald(key, mean * dispersion, dtype=z.dtype) / dispersion
        (rate, shape, scale), keys = self._compound(mean, dispersion), jax.random.split(key)
        count = jax.random.poisson(keys[0], rate)
        return jnp.where(count > 0, scale * jax.random.gamma(keys[1], shape * jnp.maximum(count, 1), dtype=z.dtype), 0)

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: Scalar, *others: np.ndarray) -> tuple[np.ndarray, ...]:
        if self.power == 2:
            return Gamma().tails(y, mean, dispersion)
        if self.power == 3:
            root = np.sqrt(y * dispersion)
            mirrored = np.exp(2 / (mean * dispersion) + special.log_ndtr(-(y / mean + 1) / root))
            middle = (y / mean - 1) / root
            return special.ndtr(middle) + mirrored, np.zeros_like(mean), special.ndtr(-middle) - mirrored
        rate, shape, scale = self._compound(mean, dispersion)
        # The numbers of amounts that matter lie around the expected one, and the one that would give y.
        low, high = np.sort([rate, self._compound(y, dispersion)[0]], axis=0)
        first, last = np.floor(low - 9 * low**0.5).clip(1), high + 9 * high**0.5 + 20
        less, more, scaled = np.zeros_like(mean), np.zeros_like(mean), np.where(y > 0, y / scale, 0)
        for step in range(int((last - first).max()) + 1):
            rows = np.flatnonzero(first + step <= last)
            count = first[rows] + step
            chance = np.exp(special.xlogy(count, rate[rows]) - rate[rows] - special.gammaln(count + 1))
            less[rows] += chance * special.gammainc(shape * count, scaled[rows])
            more[rows] += chance * special.gammaincc(shape * count, scaled[rows])
        return less + (y > 0) * np.exp(-rate), (y == 0) * np.exp(-rate), more

    def _compound(self, mean: Array, dispersion: Scalar) -> tuple[Array, float, Array]:
        """The expected number of amounts, and the shape and the scale of each."""
        if (power := self.power) > 2:
            raise DataError(f"Draws and quantile residuals need a Tweedie power up to 2, or 3, and not {power:g}.")
        rate = mean ** (2 - power) / (dispersion * (2 - power))
        return rate, (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1)

    def __str__(self) -> str:
        return f"{super().__str__()}, power {self.power:g}"
