"""Binary regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxglm.core.families.base import LinkedFamily


@dataclass(frozen=True)
class Bernoulli(LinkedFamily):
    """P(event) = F(x'b + offset), where the event is the second level. As R's `glm(family=binomial)`."""

    title = "Bernoulli"
    fixed_levels = 2

    @property
    def canonical(self) -> bool:
        return self.link == "logit"

    def loglik(self, z: Array, y: Array) -> Array:
        return self.distribution.log_side(z[0], y == 1)

    def limit_loglik(self, z: Array, y: Array, possible: Array) -> Array:
        return self.loglik(jnp.where(possible[0], jnp.where(possible[1], z, -jnp.inf), jnp.inf), y)

    def start(self, observed: Any) -> Any:
        return self.distribution.quantile(observed[1:] / observed.sum())

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [
            f"{self.distribution.name} P({response} = {levels[1]}) = Intercept + x'b",
            f"The event is {levels[1]}; a positive slope makes it more likely than {levels[0]}.",
        ]
