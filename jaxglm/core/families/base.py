"""What a family tells the rest of the package."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxglm.core.backend import namespace
from jaxglm.core.links import Link, as_link

#: An array (splits, rows), or for a family that `brackets`, a pair of arrays (rows,).
Predictors = Any


@dataclass(frozen=True)
class Family(ABC):
    """A per-row log-likelihood in the linear predictors `z`, one for each of the K - 1 splits of K levels.

    A family is an immutable, hashable value that holds no data.
    """

    title: ClassVar[str]
    #: The number of levels, where the family fixes it.
    fixed_levels: ClassVar[int | None] = None
    #: The order of the levels is part of the model, and the intercepts are thresholds.
    ordinal: ClassVar[bool] = False
    #: Leaving out an interior level would change what the slopes mean.
    needs_every_level: ClassVar[bool] = False
    #: Each predictor has slopes of its own, against a reference level. Otherwise all share one set.
    slopes_per_level: ClassVar[bool] = False
    #: z = intercept + slope_sign * (x'b + offset).
    slope_sign: ClassVar[int] = 1
    #: `z` holds only the splits just below and just above the row's level, infinite at the ends.
    brackets: ClassVar[bool] = False

    @abstractmethod
    def loglik(self, z: Predictors, y: Array) -> Array:
        """Each row's log-likelihood, from its predictors `z` and its level code `y`."""

    @abstractmethod
    def limit_loglik(self, z: Predictors, y: Array, possible: Array) -> Array:
        """`loglik` in a limit where only the `possible` (levels, rows) keep any probability."""

    @abstractmethod
    def start(self, counts: Any) -> Any:
        """Intercepts that roughly reproduce the `counts` of the levels."""

    @abstractmethod
    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        """The model and the meaning of its signs, in lines of text."""

    def level_scores(self, z: Any) -> Any:
        """Linear scores (levels, rows): as z is scaled up, the levels that score highest take all the probability."""
        xp = namespace(z)
        return xp.concatenate([xp.zeros_like(z[:1]), z])

    def intercept_names(self, levels: Sequence[str]) -> list[str]:
        return self.slope_names(levels, "Intercept")

    def slope_names(self, levels: Sequence[str], column: str) -> list[str]:
        return [column]

    def __str__(self) -> str:
        return self.title


@dataclass(frozen=True)
class LinkedFamily(Family, ABC):
    link: str | Link = "logit"

    def __post_init__(self) -> None:
        as_link(self.link)

    @cached_property
    def distribution(self) -> Link:
        return as_link(self.link)

    def __str__(self) -> str:
        return f"{self.title}, {self.distribution.name} link"


@dataclass(frozen=True)
class OrdinalFamily(LinkedFamily, ABC):
    """At split j the lower side has chance F(theta_j - x'b - offset), so a positive slope means higher levels."""

    ordinal = True
    slope_sign = -1

    @property
    @abstractmethod
    def split_probability(self) -> str:
        """The probability that F gives at split j, with {0} for the response."""

    @abstractmethod
    def lower_shares(self, counts: Any) -> Any:
        """That probability at each split, as observed in the `counts` of the levels."""

    def limit_loglik(self, z: Predictors, y: Array, possible: Array) -> Array:
        lowest = jnp.argmax(possible, axis=0)
        highest = len(possible) - 1 - jnp.argmax(possible[::-1], axis=0)

        def limit(z: Array, split: Array) -> Array:
            return jnp.where(split < lowest, -jnp.inf, jnp.where(split >= highest, jnp.inf, z))

        return self.loglik((limit(z[0], y - 1), limit(z[1], y)) if self.brackets else limit(z, split_numbers(z)), y)

    def start(self, counts: Any) -> Any:
        return self.distribution.quantile(self.lower_shares(counts))

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [
            f"{self.distribution.name} {self.split_probability.format(response)} = threshold_j - x'b",
            "A positive slope means higher levels.",
        ]

    def level_scores(self, z: Any) -> Any:
        return super().level_scores(-namespace(z).cumsum(z, axis=0))

    def intercept_names(self, levels: Sequence[str]) -> list[str]:
        return [f"{low}|{high}" for low, high in pairwise(levels)]


def split_numbers(z: Array) -> Array:
    """0, 1, ... as a column, to compare with level codes: split j lies between levels j and j + 1."""
    return jnp.arange(len(z), dtype=jnp.int32)[:, None]
