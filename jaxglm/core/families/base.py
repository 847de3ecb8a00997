"""What a family tells the rest of the package."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.core.backend import namespace
from jaxglm.core.fingerprint import fingerprint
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
    #: The limit of each z settles the probabilities, with no need to compare how fast they diverge.
    splits_stand_alone: ClassVar[bool] = False
    #: The response is a number, not a level.
    numeric: ClassVar[bool] = False
    #: The response is not negative, and should be whole.
    counts_events: ClassVar[bool] = False
    #: `loglik` is for a variance of 1, and the true one is estimated from the deviance.
    has_dispersion: ClassVar[bool] = False
    #: Nothing is known of the response's distribution but `loglik`.
    is_opaque: ClassVar[bool] = False

    @property
    def canonical(self) -> bool:
        """The information does not depend on the response, so the observed one is the expected one."""
        return False

    @property
    def predictor_names(self) -> tuple[str, ...]:
        """Where they are not splits or levels."""
        return ()

    @property
    def other_predictors(self) -> tuple[str, ...]:
        """Those that the main formula does not reach."""
        return self.predictor_names[1:]

    def fingerprint(self) -> str:
        """Of any functions that the user gave."""
        return ""

    def n_predictors(self, n_levels: int) -> int:
        return n_levels - 1

    def check(self) -> None:  # noqa: B027
        """Refuse a family that is wrongly put together."""

    @abstractmethod
    def loglik(self, z: Predictors, y: Array) -> Array:
        """Minus half of each row's deviance. For a response with levels, that is its log-likelihood."""

    def saturated(self, y: Any) -> Any:
        """What `loglik` leaves out of each row's log-likelihood, as it does not depend on the predictors."""
        return 0 * y

    def full_loglik(self, loglik: Any, total_weight: Any) -> Any:
        """The log-likelihood to report, from the weighted sum of `loglik` and `saturated`."""
        return loglik

    def has_limits(self, per_split: bool) -> bool:
        """Whether `contests` describe every way in which the likelihood can rise for ever."""
        return True

    def contests(self, y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        """Winners and losers, each (contests, rows). A row's likelihood falls if a loser gains in `level_scores`."""
        return against_all(y, n_levels)

    def limit_loglik(self, z: Predictors, y: Array, possible: Array) -> Array:
        """`loglik` in a limit where the levels that are not `possible` (levels, rows) have lost their contests."""
        raise NotImplementedError

    def probs(self, z: Array) -> Array | None:
        """Of every level, as (levels, rows), if there is a quicker way than `loglik` of each."""
        return None

    @abstractmethod
    def start(self, observed: Any) -> Any:
        """Intercepts that roughly reproduce the `observed` counts of the levels, or the mean of a numeric response."""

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

    @property
    def distribution(self) -> Link:
        return as_link(self.link)

    def fingerprint(self) -> str:
        link = self.link
        return "" if isinstance(link, str) else fingerprint(lambda z: (link.log_cdf(z), link.log_sf(z)), np.zeros(1))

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
        if self.brackets:
            below, above = jnp.take_along_axis(possible, jnp.stack([jnp.maximum(y - 1, 0), y + 1]), 0, mode="clip")
            return self.loglik((jnp.where(below, z[0], -jnp.inf), jnp.where(above, z[1], jnp.inf)), y)
        below, above = jnp.where(possible[:-1], z, -jnp.inf), jnp.where(possible[1:], z, jnp.inf)
        return self.loglik(jnp.where(split_numbers(z) < y, below, above), y)

    def start(self, observed: Any) -> Any:
        return self.distribution.quantile(self.lower_shares(observed))

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [
            f"{self.distribution.name} {self.split_probability.format(response)} = threshold_j - x'b",
            "A positive slope means higher levels.",
        ]

    def level_scores(self, z: Any) -> Any:
        return super().level_scores(-namespace(z).cumsum(z, axis=0))

    def intercept_names(self, levels: Sequence[str]) -> list[str]:
        return [f"{low}|{high}" for low, high in pairwise(levels)]


def against_all(y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    losers = (y + np.arange(1, n_levels)[:, None]) % n_levels
    return np.broadcast_to(y, losers.shape), losers


def against_neighbours(y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """An end level meets itself, which is no contest."""
    losers = np.clip(y + np.array([[-1], [1]]), 0, n_levels - 1)
    return np.broadcast_to(y, losers.shape), losers


def split_numbers(z: Array) -> Array:
    """0, 1, ... as a column, to compare with level codes: split j lies between levels j and j + 1."""
    return jnp.arange(len(z), dtype=jnp.int32)[:, None]
