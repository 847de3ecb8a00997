"""Adjacent-category models."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxglm.core.families.base import OrdinalFamily, split_numbers
from jaxglm.core.families.categorical import log_share, shares


@dataclass(frozen=True)
class AdjacentCategory(OrdinalFamily):
    """P(Y = j given Y is j or j + 1) = F(theta_j - x'b - offset).

    As VGAM's `acat(reverse=TRUE, parallel=TRUE)`, with the slopes negated.
    """

    title = "Adjacent-category"
    needs_every_level = True

    @property
    def split_probability(self) -> str:
        return "P({0} = j | {0} is j or j+1)"

    @property
    def canonical(self) -> bool:
        return self.link == "logit"

    def has_limits(self, per_split: bool) -> bool:
        # Under other links, log odds that diverge in opposite directions do not cancel along a line.
        return self.canonical or not per_split

    def loglik(self, z: Array, y: Array) -> Array:
        against_observed = self._log_odds_against(z, y)
        impossible = ~(against_observed < jnp.inf).all(axis=0) & ~jnp.isnan(z).any(axis=0)
        return jnp.where(impossible, -jnp.inf, log_share(against_observed, y))

    def limit_loglik(self, z: Array, y: Array, possible: Array) -> Array:
        if not self.canonical:
            return super().limit_loglik(z, y, possible)
        return log_share(jnp.where(possible, self._log_odds_against(z, y), -jnp.inf), y)

    def probs(self, z: Array) -> Array:
        most = jnp.finfo(z.dtype).max / (2 * len(z))
        scores = lax.cumsum(-self.distribution.log_odds(z).clip(-most, most))
        likeliest = jnp.where(scores.max(axis=0) > 0, scores.argmax(axis=0) + 1, 0)
        return shares(self._log_odds_against(z, likeliest))

    def _log_odds_against(self, z: Array, y: Array) -> Array:
        log_odds = self.distribution.log_odds(z)
        below = split_numbers(z) < y
        # Summing outwards from the observed level keeps huge odds at far splits from cancelling.
        lower = lax.cumsum(jnp.where(below, log_odds, 0), reverse=True)
        higher = lax.cumsum(jnp.where(below, 0, -log_odds))
        return jnp.pad(lower, ((0, 1), (0, 0))) + jnp.pad(higher, ((1, 0), (0, 0)))

    def lower_shares(self, counts: Any) -> Any:
        return counts[:-1] / (counts[:-1] + counts[1:])
