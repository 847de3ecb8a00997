"""Regression for counts with more zeros than their distribution gives."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.families.base import FAR
from jaxglm.core.families.negative_binomial import NegativeBinomial
from jaxglm.core.families.numeric import Draw, NumericFamily
from jaxglm.core.families.poisson import Poisson
from jaxglm.core.special import log_logistic_cdf
from jaxglm.errors import DataError

_COUNTS = {"poisson": Poisson(), "negative_binomial": NegativeBinomial()}


@dataclass(frozen=True, init=False)
class ZeroInflated(NumericFamily):
    """Regression for counts of which some are extra zeros. The others come from `counts`, and may be zero too.

    The main formula gives the log of the mean of `counts`. The logit of the chance of an extra zero is
    `zero: Intercept`, and `formulas={"zero": "~ g"}` gives it terms. Where there are no extra zeros it is minus
    infinity, and the fit is that of `counts`. It is R's `pscl::zeroinfl`.

    Args:
        counts: `Poisson()` or a `NegativeBinomial`, or its name.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit_arrays([[0]] * 4 + [[1]] * 4, [0, 0, 9, 11, 0, 0, 19, 21], jg.ZeroInflated())
        >>> fit.predict([[0], [1]]).round(1).tolist()
        [5.0, 10.0]
    """

    counts: NumericFamily

    title = "Zero-inflated"
    counts_events = True

    def __init__(self, counts: str | NumericFamily = "poisson") -> None:
        family = _COUNTS.get(counts) if isinstance(counts, str) else counts
        if not (isinstance(family, NegativeBinomial) or family == Poisson()):
            raise DataError(f"counts={counts!r} should be 'poisson' or 'negative_binomial', or one of those families.")
        vars(self).update(counts=family)

    @property
    def predictor_names(self) -> tuple[str, ...]:
        return "mean", *self.counts.other_predictors, "zero"

    @property
    def vanishing(self) -> dict[str, float]:
        return self.counts.vanishing | {"zero": -FAR}

    @property
    def special_cases(self) -> tuple[NumericFamily, ...]:
        return (self.counts, ZeroInflated()) if self.counts.special_cases else (self.counts,)

    @property
    def has_log_link(self) -> bool:
        return True

    def has_limits(self, per_split: bool) -> bool:
        return True

    def relative_loglik(self, z: Array, y: Array) -> Array:
        counted, odds = self.counts.relative_loglik(z[:-1], y), z[-1]
        larger, gap = jnp.where(odds > counted, odds, counted), jnp.where(odds > counted, 1, -1) * (odds - counted)
        return log_logistic_cdf(-odds) + jnp.where(y > 0, counted, larger - log_logistic_cdf(gap))

    def saturated_loglik(self, y: Array) -> Array:
        return self.counts.saturated_loglik(y)

    def row_deviance(self, z: Array, y: Array) -> Array:
        positive = self.counts.row_deviance(z[:-1], y) - 2 * log_logistic_cdf(-z[-1])
        return jnp.where(y > 0, positive, -2 * self.relative_loglik(z, y))

    def information_scale(self, mean: Scalar) -> Scalar:
        return mean / (1 + mean)

    def start(self, observed: Array) -> Array:
        return namespace(observed).append(self.counts.start(observed * 4 / 3), -1.1)

    def further_starts(self, mean: Scalar, spread: Scalar) -> list[Array]:
        xp = namespace(mean)
        return [xp.append(self.counts.start(xp.asarray(mean * (1 + odds))[None]), xp.log(odds)) for odds in (0.02, 3.0)]

    def expectation(self, z: Array) -> Array:
        return jnp.exp(z[0] + log_logistic_cdf(-z[-1]))

    def variance(self, mean: Array, *others: Array) -> Array:
        odds = namespace(mean).exp(others[-1])
        return self.counts.variance(mean * (1 + odds), *others[:-1]) / (1 + odds) + odds * mean**2

    def sampler(self, z: np.ndarray, dispersion: Scalar) -> Draw:
        counted, extra = self.counts.sampler(z[:-1], dispersion), special.expit(z[-1])
        return lambda generator: counted(generator) * (generator.random(len(extra)) >= extra)

    def draw(self, key: jax.Array, z: Array, dispersion: Scalar) -> Array:
        keys = jax.random.split(key)
        return self.counts.draw(keys[0], z[:-1], dispersion) * jax.random.bernoulli(keys[1], jax.nn.sigmoid(-z[-1]))

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: Scalar, *others: np.ndarray) -> tuple[np.ndarray, ...]:
        extra, kept = special.expit([others[-1], -others[-1]])
        less, equal, more = kept * np.array(self.counts.tails(y, mean / kept, dispersion, *others[:-1]))
        return less + extra * (y > 0), equal + extra * (y == 0), more

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [
            f"log E({response}, unless it is an extra zero) = Intercept + x'b",
            "exp(slope) is a rate ratio. zero is the logit of the chance of an extra zero.",
        ]

    def __str__(self) -> str:
        return f"{self.title} {'Poisson' if self.counts == Poisson() else 'negative binomial'}"
