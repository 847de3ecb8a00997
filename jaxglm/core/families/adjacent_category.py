"""Adjacent-category models."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import lax

from jaxglm.core.backend import Array
from jaxglm.core.families.base import OrdinalFamily, split_numbers
from jaxglm.core.families.categorical import log_share, shares


@dataclass(frozen=True)
class AdjacentCategory(OrdinalFamily):
    """Ordered levels, each against the next: `P(Y = j given Y is j or j + 1) = F(threshold_j - x'b - offset)`.

    A positive slope means higher levels. The thresholds need not increase, and a nonparallel model cannot give a
    negative probability. It is VGAM's `acat(reverse=TRUE, parallel=TRUE)`, with the slopes negated.

    Args:
        link: F, as `"logit"`, `"probit"`, `"cloglog"`, `"loglog"`, `"cauchit"` or a `Link`.

    Examples:
        With thresholds of 0 and 1 and a slope of 1, these are the chances of the three levels at x = 1.

        >>> import jaxglm as jg
        >>> fitted = jg.core.probs([0.0, 1.0, 1.0], [[1.0]], None, jg.AdjacentCategory(), n_levels=3)
        >>> [round(value, 3) for value in fitted[0].tolist()]
        [0.155, 0.422, 0.422]
    """

    title = "Adjacent-category"
    needs_every_level = True

    @property
    def split_probability(self) -> str:
        return "P({0} = j | {0} is j or j+1)"

    @property
    def canonical(self) -> bool:
        return self.link == "logit"

    @property
    def is_concave(self) -> bool:
        return self.canonical

    def has_limits(self, per_split: bool) -> bool:
        # Under other links, log odds that diverge in opposite directions do not cancel along a line.
        return self.canonical or not per_split

    def relative_loglik(self, z: Array, y: Array) -> Array:
        against_observed = self._log_odds_against(z, y)
        impossible = ~(against_observed < jnp.inf).all(axis=0) & ~jnp.isnan(z).any(axis=0)
        return jnp.where(impossible, -jnp.inf, log_share(against_observed, y))

    def limit_loglik(self, z: Array, y: Array, possible: Array) -> Array:
        if not self.canonical:
            return super().limit_loglik(z, y, possible)
        return log_share(jnp.where(possible, self._log_odds_against(z, y), -jnp.inf), y)

    def probs(self, z: Array) -> Array:
        most = jnp.finfo(z.dtype).max / (2 * len(z))
        scores = lax.cumsum(-jnp.clip(self.distribution.log_odds(z), -most, most))
        likeliest = jnp.where(scores.max(axis=0) > 0, scores.argmax(axis=0) + 1, 0)
        return shares(self._log_odds_against(z, likeliest))

    def _log_odds_against(self, z: Array, y: Array) -> Array:
        log_odds = self.distribution.log_odds(z)
        below = split_numbers(z) < y
        # Summing outwards from the observed level keeps huge odds at far splits from cancelling.
        lower = lax.cumsum(jnp.where(below, log_odds, 0), reverse=True)
        higher = lax.cumsum(jnp.where(below, 0, -log_odds))
        return jnp.pad(lower, ((0, 1), (0, 0))) + jnp.pad(higher, ((1, 0), (0, 0)))

    def lower_shares(self, counts: Array) -> Array:
        return counts[:-1] / (counts[:-1] + counts[1:])
