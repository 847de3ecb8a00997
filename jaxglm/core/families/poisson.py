"""Regression for counts."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxglm.core.backend import Array, Scalar, log_gamma, namespace
from jaxglm.core.families.mean import MeanFamily
from jaxglm.core.families.numeric import Draw


@dataclass(frozen=True)
class Poisson(MeanFamily):
    """Regression for counts: `log E(y) = intercept + x'b + offset`, where the variance equals the mean.

    `exp(slope)` is a rate ratio, and the offset is usually the log of an exposure. It is R's `glm(family=poisson)`.

    Args:
        link: `"log"`, `"identity"`, `"sqrt"` or `"inverse"`.

    Examples:
        With an intercept of 0 and a slope of 1, this is the mean at x = 1.

        >>> import jaxglm as jg
        >>> fitted = jg.core.probs([0.0, 1.0], [[1.0]], None, jg.Poisson())
        >>> [round(value, 3) for value in fitted[0].tolist()]
        [2.718]
    """

    #: Set by the option `dispersion="pearson"`.
    quasi: bool = field(default=False, kw_only=True)

    title = "Poisson"
    counts_events = True

    @property
    def has_dispersion(self) -> bool:
        return self.quasi

    def with_dispersion(self) -> "Poisson":
        return replace(self, quasi=True)

    @property
    def canonical(self) -> bool:
        return self.has_log_link

    @property
    def is_concave(self) -> bool:
        return self.link != "inverse"

    def relative_loglik(self, z: Array, y: Array) -> Array:
        return y * (self.log_mean(z) - jnp.log(jnp.where(y > 0, y, 1))) - (self.expectation(z) - y)

    def saturated_loglik(self, y: Array) -> Array:
        xp = namespace(y)
        return y * xp.log(xp.where(y > 0, y, 1)) - y - log_gamma(y + 1)

    def has_limits(self, per_split: bool) -> bool:
        return self.has_log_link

    def sampler(self, z: np.ndarray, dispersion: Scalar) -> Draw:
        return lambda generator: generator.poisson(self.expectation(z))

    def draw(self, key: jax.Array, z: Array, dispersion: Scalar) -> Array:
        return jax.random.poisson(key, self.expectation(z))

    def variance(self, mean: Array, *others: Array) -> Array:
        return mean

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: Scalar, *others: np.ndarray) -> tuple[np.ndarray, ...]:
        exactly = np.exp(special.xlogy(y, mean) - mean - special.gammaln(y + 1))
        return np.where(y > 0, special.pdtr(y - 1, mean), 0), exactly, special.pdtrc(y, mean)

    def __str__(self) -> str:
        return "Quasi-" * self.quasi + super().__str__()
