"""Binary regression."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp

from jaxglm.core.backend import Array
from jaxglm.core.families.base import LinkedFamily


@dataclass(frozen=True)
class Bernoulli(LinkedFamily):
    """Regression for a response with two levels: `P(event) = F(intercept + x'b + offset)`.

    The event is the second level, and a positive slope makes it more likely. With the logit link, `exp(slope)` is an
    odds ratio. It is R's `glm(family=binomial)`.

    Args:
        link: F, as `"logit"`, `"probit"`, `"cloglog"`, `"loglog"`, `"cauchit"` or a `Link`.

    Examples:
        With an intercept of 0 and a slope of 1.96, these are the chances of no event and of the event at x = 1.

        >>> import jaxglm as jg
        >>> fitted = jg.core.probs([0.0, 1.96], [[1.0]], None, jg.Bernoulli("probit"), n_levels=2)
        >>> [round(value, 3) for value in fitted[0].tolist()]
        [0.025, 0.975]
    """

    title = "Bernoulli"
    fixed_levels = 2

    @property
    def canonical(self) -> bool:
        return self.link == "logit"

    def relative_loglik(self, z: Array, y: Array) -> Array:
        return self.distribution.log_side(z[0], y == 1)

    def limit_loglik(self, z: Array, y: Array, possible: Array) -> Array:
        return self.relative_loglik(jnp.where(possible[0], jnp.where(possible[1], z, -jnp.inf), jnp.inf), y)

    def start(self, observed: Array) -> Array:
        return self.distribution.quantile(observed[1:] / observed.sum())

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [
            f"{self.distribution.name} P({response} = {levels[1]}) = Intercept + x'b",
            f"The event is {levels[1]}; a positive slope makes it more likely than {levels[0]}.",
        ]
