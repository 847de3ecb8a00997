"""Conditional logistic regression, for matched sets."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

from jaxglm.core.backend import Array
from jaxglm.core.families.bernoulli import Bernoulli
from jaxglm.errors import DataError

#: A predictor whose exponential is zero. Unlike minus infinity, it leaves derivatives finite.
ABSENT = -1e30


@dataclass(frozen=True)
class Matched(Bernoulli):
    """What the option `matched` makes of a logit `Bernoulli`: the chance of a set's events, given their number."""

    title = "Conditional logistic"

    def has_limits(self, per_split: bool) -> bool:
        return False

    def relative_loglik(self, z: Array, y: Array) -> Array:
        raise self.refusal("Whatever needs the likelihood of single rows")

    def refusal(self, tool: str) -> DataError:
        return DataError(f"{tool} is not available for matched sets, whose rows have no probabilities of their own.")

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [
            f"logit P({response} = {levels[1]}) = the set's own intercept + x'b",
            f"The event is {levels[1]}; exp(slope) is an odds ratio within a set.",
        ]

    def __str__(self) -> str:
        return self.title


def log_sum_over_subsets(eta: Array, n_events: Array, most: int) -> Array:
    """For each set, the log of the sum of exp(total eta) over all ways to choose its `n_events`, at `most` so many.

    `eta` is (members, sets). It is the recursion of Gail, Lubin and Rubinstein (1981): a member is chosen or not.
    """
    if most == 1:
        return jax.nn.logsumexp(eta, axis=0)

    def add_member(sums: Array, member: Array) -> tuple[Array, None]:
        with_member = jnp.concatenate([jnp.zeros_like(sums[:1]), sums[:-1]]) + member[None]
        return jax.nn.logsumexp(jnp.stack([sums, with_member]), axis=0), None

    sums = lax.scan(add_member, jnp.full((most, eta.shape[1]), ABSENT, eta.dtype), eta)[0]
    return jnp.take_along_axis(sums, n_events[None] - 1, axis=0)[0]
