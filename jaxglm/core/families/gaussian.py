"""Linear regression."""

from dataclasses import dataclass

import jax
import numpy as np
from scipy import special

from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.families.mean import MeanFamily
from jaxglm.core.families.numeric import Draw


@dataclass(frozen=True)
class Gaussian(MeanFamily):
    """Linear regression: `E(y) = intercept + x'b + offset`, with normal errors of a constant variance.

    The variance is estimated from the residuals. It is R's `glm(family=gaussian)`.

    Args:
        link: `"identity"`; or for a positive mean `"log"`, `"inverse"` or `"sqrt"`.

    Examples:
        With an intercept of 2 and a slope of 0.5, this is the mean at x = 1.

        >>> import jaxglm as jg
        >>> fitted = jg.core.probs([2.0, 0.5], [[1.0]], None, jg.Gaussian())
        >>> [round(value, 3) for value in fitted[0].tolist()]
        [2.5]
    """

    link: str = "identity"

    title = "Gaussian"

    @property
    def has_dispersion(self) -> bool:
        return True

    @property
    def is_quadratic(self) -> bool:
        return self.link == "identity"

    @property
    def canonical(self) -> bool:
        return self.is_quadratic

    @property
    def bounds(self) -> tuple[float, float] | None:
        return None if self.is_quadratic else super().bounds

    def information_scale(self, mean: Scalar) -> Scalar:
        return 1 if self.is_quadratic else super().information_scale(mean)

    def relative_loglik(self, z: Array, y: Array) -> Array:
        return -((y - self.expectation(z)) ** 2) / 2

    def full_loglik(self, relative: Scalar, saturated: Scalar, total_weight: Scalar) -> Scalar:
        xp = namespace(relative)
        own = -total_weight / 2 * (xp.log(-4 * xp.pi * xp.minimum(relative, 0) / total_weight) + 1)
        return own + saturated if self.precision_weighted else own

    def sampler(self, z: np.ndarray, dispersion: Scalar) -> Draw:
        return lambda generator: generator.normal(self.expectation(z), np.sqrt(dispersion))

    def draw(self, key: jax.Array, z: Array, dispersion: Scalar) -> Array:
        return self.expectation(z) + dispersion**0.5 * jax.random.normal(key, z[0].shape, z.dtype)

    def variance(self, mean: Array, *others: Array) -> Array:
        return namespace(mean).ones_like(mean)

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: Scalar, *others: np.ndarray) -> tuple[np.ndarray, ...]:
        standardised = (y - mean) / np.sqrt(dispersion)
        return special.ndtr(standardised), np.zeros_like(mean), special.ndtr(-standardised)
