"""Regression for counts that vary more than Poisson counts do."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.families.base import FAR
from jaxglm.core.families.numeric import Draw, NumericFamily
from jaxglm.core.families.poisson import Poisson
from jaxglm.core.special import SMALL_GAP, half_poisson_deviance, stirling_error
from jaxglm.errors import DataError


@dataclass(frozen=True)
class NegativeBinomial(NumericFamily):
    """Regression for counts: `log E(y) = intercept + x'b + offset`, with variance `mean + mean**2 / size`.

    The log of the size is estimated with the slopes, as `size: Intercept`, and `formulas={"size": "~ g"}` gives it
    terms. Where the counts have no extra variance it is infinite, and the fit is the Poisson's. It is R's
    `MASS::glm.nb`, whose theta is the size.

    Args:
        size: A known size, which is then not estimated.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit_arrays([[0]] * 3 + [[1]] * 3, [0, 1, 8, 0, 5, 22], jg.NegativeBinomial())
        >>> fit.coef.round(2).to_dict()
        {'Intercept': 1.1, 'size: Intercept': -0.69, 'x0': 1.1}
    """

    size: float | None = None

    title = "Negative binomial"
    counts_events = True
    takes_predictors_apart = True

    def __post_init__(self) -> None:
        if self.size is not None and not (isinstance(self.size, numbers.Real) and 0 < self.size < math.inf):
            raise DataError(f"size={self.size!r} should be a positive number, or None to estimate it.")
        vars(self).update(size=self.size and float(self.size))

    @property
    def predictor_names(self) -> tuple[str, ...]:
        return () if self.size else ("mean", "size")

    @property
    def vanishing(self) -> dict[str, float]:
        return {} if self.size else {"size": FAR}

    @property
    def special_cases(self) -> tuple[NumericFamily, ...]:
        return () if self.size else (Poisson(),)

    @property
    def has_log_link(self) -> bool:
        return True

    @property
    def is_concave(self) -> bool:
        return self.size is not None

    def has_limits(self, per_split: bool) -> bool:
        return True

    def relative_loglik(self, z: Array, y: Array) -> Array:
        """An estimated size has no saturated model of its own, so it is measured from the Poisson's."""
        size = self._size(z[1:])
        return (0 if self.size else _saturated_excess(size, y)) - _half_deviance(z[0], size, y)

    def saturated_loglik(self, y: Array) -> Array:
        return Poisson().saturated_loglik(y) + (_saturated_excess(self.size + 0 * y, y) if self.size else 0)

    def row_deviance(self, z: Array, y: Array) -> Array:
        return 2 * _half_deviance(z[0], self._size(z[1:]), y)

    def information_scale(self, mean: Scalar) -> Scalar:
        return mean / (1 + mean / (self.size or 1))

    def start(self, observed: Array) -> Array:
        return Poisson().start(observed) if self.size else namespace(observed).append(Poisson().start(observed), 0)

    def further_starts(self, mean: Scalar, spread: Scalar) -> list[Array]:
        xp = namespace(mean)
        return [] if self.size else [self.start(xp.asarray(mean)[None]) + xp.asarray([0, log]) for log in (3, -3)]

    def expectation(self, z: Array) -> Array:
        return namespace(z).exp(z[0])

    def variance(self, mean: Array, *others: Array) -> Array:
        return mean + mean**2 / self._size(others)

    def sampler(self, z: np.ndarray, dispersion: Scalar) -> Draw:
        size, mean = self._size(z[1:]), np.exp(z[0])
        return lambda generator: generator.poisson(generator.gamma(size, mean / size))

    def draw(self, key: jax.Array, z: Array, dispersion: Scalar) -> Array:
        size, keys = self._size(z[1:]), jax.random.split(key)
        return jax.random.poisson(keys[0], jax.random.gamma(keys[1], size, z[0].shape, z.dtype) / size * jnp.exp(z[0]))

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: Scalar, *others: np.ndarray) -> tuple[np.ndarray, ...]:
        size = self._size(others)
        share = mean / (size + mean)
        less, more = np.where(y > 0, special.betaincc(y, size, share), 0), special.betainc(y + 1, size, share)
        at_most, at_least = special.betaincc(y + 1, size, share), np.where(y > 0, special.betainc(y, size, share), 1)
        return less, np.where(less < more, at_most - less, at_least - more), more

    def _size(self, others: Array | Sequence[Array]) -> Scalar:
        return self.size or namespace(others[0]).exp(others[0])

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        size = f"{self.size:g}" if self.size else "exp(size)"
        equation, meaning = Poisson().equation(response, levels)
        return [equation, f"{meaning} The variance is mean + mean^2 / {size}."]


def _half_deviance(log_mean: Array, size: Scalar, y: Array) -> Array:
    """At a given size. Its two terms are each like a Poisson deviance, and the second vanishes as the size grows."""
    mean = jnp.exp(log_mean)
    gap, own = (y - mean) / (size + mean), y * (jnp.log(jnp.where(y > 0, y, 1)) - log_mean)
    near = jnp.abs(gap) < SMALL_GAP
    by_series = (y - mean) + (size + mean) * half_poisson_deviance(jnp.where(near, gap, 0))
    return own - jnp.where(near, by_series, (size + y) * jnp.log((size + y) / (size + mean)))


def _saturated_excess(size: Scalar, y: Array) -> Array:
    """The log-likelihood at a mean of y, less the Poisson's."""
    return stirling_error(size + y) - stirling_error(size) - namespace(y).log1p(y / size) / 2
