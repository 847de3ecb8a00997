"""Binary regression."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import jax.numpy as jnp
import numpy as np

from jaxglm.core.backend import Array
from jaxglm.core.families.base import LinkedFamily, against_all, against_zero
from jaxglm.core.links import RISK_BOUNDS, Link, as_link


@dataclass(frozen=True)
class Bernoulli(LinkedFamily):
    """Regression for a response with two levels: `P(event) = F(intercept + x'b + offset)`.

    The event is the second level, and a positive slope makes it more likely. With the logit link, `exp(slope)` is an
    odds ratio. It is R's `glm(family=binomial)`.

    Args:
        link: F, as `"logit"`, `"probit"`, `"cloglog"`, `"loglog"`, `"cauchit"` or a `Link`. With `"log"`,
            `exp(slope)` is a risk ratio, and with `"identity"` a slope is a risk difference.

    Examples:
        With an intercept of 0 and a slope of 1.96, these are the chances of no event and of the event at x = 1.

        >>> import jaxglm as jg
        >>> fitted = jg.core.probs([0.0, 1.96], [[1.0]], None, jg.Bernoulli("probit"), n_levels=2)
        >>> [round(value, 3) for value in fitted[0].tolist()]
        [0.025, 0.975]
    """

    #: Set by the option `dispersion="pearson"`.
    quasi: bool = field(default=False, kw_only=True)

    title = "Bernoulli"
    fixed_levels = 2

    @property
    def distribution(self) -> Link:
        return as_link(self.link, for_risks=True)

    @property
    def bounds(self) -> tuple[float, float] | None:
        return RISK_BOUNDS.get(self.link) if isinstance(self.link, str) else None

    @property
    def has_log_link(self) -> bool:
        return self.link == "log"

    @property
    def has_heavy_tails(self) -> bool:
        return self.bounds is None and super().has_heavy_tails

    @property
    def has_dispersion(self) -> bool:
        return self.quasi

    def with_dispersion(self) -> "Bernoulli":
        return replace(self, quasi=True)

    def has_limits(self, per_split: bool) -> bool:
        return self.link != "identity"

    def dominance_pairs(self, y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        return (against_zero if self.has_log_link else against_all)(y, n_levels)

    def inward(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return 1 - y, (y == 1) | (not self.has_log_link)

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

    def __str__(self) -> str:
        return "Quasi-" * self.quasi + super().__str__()
