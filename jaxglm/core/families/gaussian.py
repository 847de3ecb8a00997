"""Linear regression."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from scipy import special

from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.families.numeric import Draw, NumericFamily


@dataclass(frozen=True)
class Gaussian(NumericFamily):
    """Linear regression: `E(y) = intercept + x'b + offset`, with normal errors of a constant variance.

    The variance is estimated from the residuals. It is R's `glm(family=gaussian)`.

    Examples:
        With an intercept of 2 and a slope of 0.5, this is the mean at x = 1.

        >>> import jaxglm as jg
        >>> fitted = jg.core.probs([2.0, 0.5], [[1.0]], None, jg.Gaussian())
        >>> [round(value, 3) for value in fitted[0].tolist()]
        [2.5]
    """

    title = "Gaussian"
    has_dispersion = True
    is_quadratic = True

    @property
    def canonical(self) -> bool:
        return True

    def relative_loglik(self, z: Array, y: Array) -> Array:
        return -((y - z[0]) ** 2) / 2

    def full_loglik(self, relative: Scalar, saturated: Scalar, total_weight: Scalar) -> Scalar:
        xp = namespace(relative)
        return -total_weight / 2 * (xp.log(-4 * xp.pi * xp.minimum(relative, 0) / total_weight) + 1)

    def start(self, observed: Array) -> Array:
        return observed

    def expectation(self, z: Array) -> Array:
        return z[0]

    def sampler(self, z: np.ndarray, dispersion: float) -> Draw:
        return lambda generator: generator.normal(z[0], np.sqrt(dispersion))

    def draw(self, key: jax.Array, z: Array, dispersion: Scalar) -> Array:
        return z[0] + dispersion**0.5 * jax.random.normal(key, z[0].shape, z.dtype)

    def variance(self, mean: Array) -> Array:
        return namespace(mean).ones_like(mean)

    def tails(self, y: np.ndarray, mean: np.ndarray, dispersion: float) -> tuple[np.ndarray, ...]:
        standardised = (y - mean) / np.sqrt(dispersion)
        return special.ndtr(standardised), np.zeros_like(mean), special.ndtr(-standardised)

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [f"E({response}) = Intercept + x'b", "A positive slope means a higher mean."]
