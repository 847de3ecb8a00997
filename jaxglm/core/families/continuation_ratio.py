"""Continuation-ratio (sequential) models."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.core.backend import Array
from jaxglm.core.families.base import OrdinalFamily, split_numbers
from jaxglm.errors import DataError


@dataclass(frozen=True)
class ContinuationRatio(OrdinalFamily):
    """Ordered levels that are passed through in turn: `P(Y = j given Y >= j) = F(threshold_j - x'b - offset)`.

    That is the chance of stopping at a level once it is reached, as in survival in discrete time. A positive slope
    means higher levels. It is VGAM's `sratio`, with the slopes negated.

    Args:
        link: F, as `"logit"`, `"probit"`, `"cloglog"`, `"loglog"`, `"cauchit"` or a `Link`.
        reverse: Pass through the levels from the top, so that F gives `P(Y <= j given Y <= j + 1)`. That is VGAM's
            `cratio(reverse=TRUE)`, with the slopes negated.

    Examples:
        With thresholds of 0 and 1 and a slope of 1, these are the chances of the three levels at x = 1.

        >>> import jaxglm as jg
        >>> fitted = jg.core.probs([0.0, 1.0, 1.0], [[1.0]], None, jg.ContinuationRatio(), n_levels=3)
        >>> [round(value, 3) for value in fitted[0].tolist()]
        [0.269, 0.366, 0.366]
    """

    reverse: bool = False

    title = "Continuation-ratio"
    splits_stand_alone = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reverse not in (True, False):
            raise DataError(f"reverse={self.reverse!r} should be True or False.")

    @property
    def split_probability(self) -> str:
        return "P({0} <= j | {0} <= j+1)" if self.reverse else "P({0} = j | {0} >= j)"

    def relative_loglik(self, z: Array, y: Array) -> Array:
        split = split_numbers(z)
        reached = self._reaches(y, split)
        steps = self.distribution.log_side(jnp.where(reached, z, 0), y <= split)
        return jnp.where(reached, steps, 0).sum(axis=0)

    def probs(self, z: Array) -> Array:
        order = slice(None, None, -1 if self.reverse else 1)
        stops, passes = (
            self.distribution.log_side(z[order], jnp.array(side != self.reverse)) for side in (True, False)
        )
        return jnp.exp(jnp.pad(lax.cumsum(passes), ((1, 0), (0, 0))) + jnp.pad(stops, ((0, 1), (0, 0))))[order]

    def dominance_pairs(self, y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        split = np.arange(n_levels - 1)[:, None]
        winners = split + (y > split)
        return winners, np.where(self._reaches(y, split), split + (y <= split), winners)

    def _reaches(self, y: Array, split: Array) -> Array:
        return split >= y - 1 if self.reverse else split <= y

    def lower_shares(self, counts: Array) -> Array:
        if self.reverse:
            return counts.cumsum()[:-1] / counts.cumsum()[1:]
        return counts[:-1] / counts[::-1].cumsum()[:0:-1]
