"""Multinomial logistic regression."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import lax

from jaxglm.core.backend import Array, namespace
from jaxglm.core.families.base import Family, split_numbers


def log_share(scores: Array, y: Array) -> Array:
    """log softmax(scores)[y] for each row of (levels, rows), accurate when one level takes nearly all."""
    behind, rest = _against_leader(scores)
    return jnp.where(split_numbers(scores) == y, behind, 0).sum(axis=0) - jnp.log1p(rest)


def shares(scores: Array) -> Array:
    behind, rest = _against_leader(scores)
    return jnp.exp(behind) / (1 + rest)[None]


def _against_leader(scores: Array) -> tuple[Array, Array]:
    """Each score less the highest, and the others' odds against it, which rounding would lose beside its own 1."""
    level = split_numbers(scores)
    highest = lax.stop_gradient(scores).max(axis=0)
    leads = level == jnp.where(scores == highest, level, 0).max(axis=0)
    behind = scores - jnp.where(leads, scores, 0).sum(axis=0)
    behind = jnp.where(leads, 0, behind)
    return behind, jnp.where(leads, 0, jnp.exp(behind)).sum(axis=0)


@dataclass(frozen=True)
class Categorical(Family):
    """Multinomial logistic regression, for levels with no order: `log(p_j / p_reference) = intercept_j + x'b_j`.

    Each level but the reference has its own intercept and slopes, and a positive slope favours it over the reference.
    The option `reference` chooses that level; in `jaxglm.core` it is level 0. It is R's `nnet::multinom`.

    Examples:
        With intercepts of 0 and slopes of 1 and -1, these are the chances of the three levels at x = 1.

        >>> import jaxglm as jg
        >>> fitted = jg.core.probs([0.0, 0.0, 1.0, -1.0], [[1.0]], None, jg.Categorical(), n_levels=3)
        >>> [round(value, 3) for value in fitted[0].tolist()]
        [0.245, 0.665, 0.09]
    """

    title = "Categorical"
    slopes_per_level = True

    @property
    def canonical(self) -> bool:
        return True

    def relative_loglik(self, z: Array, y: Array) -> Array:
        return log_share(self.level_scores(z), y)

    def limit_loglik(self, z: Array, y: Array, possible: Array) -> Array:
        return log_share(jnp.where(possible, self.level_scores(z), -jnp.inf), y)

    def probs(self, z: Array) -> Array:
        return shares(self.level_scores(z))

    def start(self, observed: Array) -> Array:
        return namespace(observed).log(observed[1:] / observed[0])

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [
            f"log(P({response} = j) / P({response} = {levels[0]})) = Intercept_j + x'b_j",
            f"The reference is {levels[0]}; a positive slope favours level j over it.",
        ]

    def slope_names(self, levels: Sequence[str], column: str) -> list[str]:
        return [f"{level}: {column}" for level in levels[1:]]
