"""What a family tells the rest of the package."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np

from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.links import Link, as_link
from jaxglm.core.snapshot import FunctionChange
from jaxglm.errors import DataError

#: An array (splits, rows), or for a family that `brackets`, a pair of arrays (rows,).
Predictors = Any  # which of the two is fixed by the family, not by the type

#: A log, or a logit, that is as good as infinite.
FAR = 40.0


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
    #: Nothing is known of the response's distribution but its log-likelihood.
    is_opaque: ClassVar[bool] = False
    #: `relative_loglik` only indexes z, so it may get a tuple of predictors, whose score is several times quicker.
    takes_predictors_apart: ClassVar[bool] = False

    @property
    def has_log_link(self) -> bool:
        """The mean is in proportion to the exponential of z, so an offset is the log of an exposure."""
        return False

    @property
    def has_dispersion(self) -> bool:
        """`relative_loglik` is for a dispersion of 1, and the true one is estimated from Pearson's residuals."""
        return False

    @property
    def has_precision_weights(self) -> bool:
        """The factor of a row's weight that is no frequency divides its variance. Otherwise it is a survey's."""
        return False

    @property
    def is_quadratic(self) -> bool:
        """`relative_loglik` is a quadratic in z, which is in the units of the response: least squares."""
        return False

    @property
    def has_expected_information(self) -> bool:
        """It follows from the levels' probabilities, or from the mean if that is the only parameter."""
        return not (self.is_opaque or self.other_predictors)

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The range of z that gives a valid mean, unless every z does. Outside it the likelihood is NaN."""
        return None

    @property
    def vanishing(self) -> dict[str, float]:
        """For further predictors that leave a simpler family at one end of their range, `FAR` with that end's sign."""
        return {}

    @property
    def special_cases(self) -> tuple["Family", ...]:
        """The families that are left when one of those predictors vanishes."""
        return ()

    @property
    def canonical(self) -> bool:
        """The information does not depend on the response, so the observed one is the expected one."""
        return False

    @property
    def is_concave(self) -> bool:
        """The log-likelihood is concave in z, so that any maximum is the highest."""
        return self.canonical

    @property
    def has_heavy_tails(self) -> bool:
        """A row that is predicted very badly costs little, so a steeper fit that gives it up may be better."""
        return False

    @property
    def predictor_names(self) -> tuple[str, ...]:
        """The names of the linear predictors, where they do not stand for splits or levels."""
        return ()

    @property
    def other_predictors(self) -> tuple[str, ...]:
        """The names of the predictors that the main formula does not reach."""
        return self.predictor_names[1:]

    def with_functions(self, change: FunctionChange) -> "Family":
        """The family with `change` applied to each function that the user wrote."""
        return self

    def with_dispersion(self) -> "Family":
        """The family with Pearson's estimate of a dispersion, for quasi-likelihood."""
        if not self.has_dispersion:
            raise DataError(
                f"dispersion='pearson' is for Poisson and Bernoulli, not for {self.title}. Use cov='sandwich'."
            )
        return self

    def check_distribution(self) -> None:
        """Refuse to draw from a family, or to take its tails, if it only gives a mean and a variance."""
        if self.has_dispersion and (self.counts_events or not self.numeric):
            raise DataError(
                "A fit with dispersion='pearson' has no distribution for draws or quantile residuals. Use Pearson's "
                "residuals or the ordinary bootstrap, or for counts NegativeBinomial."
            )

    def inward(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, a response that keeps it away from the `bounds`, and whether its own would let it reach one."""
        return np.ones_like(y), y == 0

    def n_predictors(self, n_levels: int) -> int:
        return n_levels - 1

    def check(self) -> None:  # noqa: B027
        """Refuse a family that is wrongly put together."""

    @abstractmethod
    def relative_loglik(self, z: Predictors, y: Array) -> Array:
        """Each row's log-likelihood less that of the saturated model, which is minus half its deviance.

        For a response with levels, that is simply the log of the probability of the row's level.
        """

    def saturated_loglik(self, y: Array) -> Array:
        """The part of each row's log-likelihood that does not depend on the predictors."""
        return 0 * y

    def full_loglik(self, relative: Scalar, saturated: Scalar, total_weight: Scalar) -> Scalar:
        """The log-likelihood to report, from the weighted sums of its two parts.

        With a dispersion it is NaN, so that there is no AIC, unless the family says how the dispersion enters.
        """
        return relative + (np.nan if self.has_dispersion else saturated)

    def information_scale(self, mean: Scalar) -> Scalar:
        """Roughly the information in one row whose response has this mean. Tolerances follow it."""
        return 1

    def has_limits(self, per_split: bool) -> bool:
        """Whether `dominance_pairs` describe every way in which the likelihood can rise for ever."""
        return True

    def dominance_pairs(self, y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of levels as winners and losers, each (pairs, rows). A row's likelihood falls if a loser gains."""
        return against_all(y, n_levels)

    def limit_loglik(self, z: Predictors, y: Array, possible: Array) -> Array:
        """`relative_loglik` in a limit where only the `possible` levels, as (levels, rows), keep any probability."""
        raise NotImplementedError

    def probs(self, z: Array) -> Array | None:
        """Every level's probability, as (levels, rows), if the family has a quicker way than its likelihood."""
        return None

    @abstractmethod
    def start(self, observed: Array) -> Array:
        """Intercepts that roughly reproduce the `observed` counts of the levels, or the mean of a numeric response."""

    def further_starts(self, mean: Scalar, spread: Scalar) -> list[Array]:
        """Intercepts to try if the iteration fails from `start`, given the response's mean and spread."""
        return []

    @abstractmethod
    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        """The model and the meaning of its signs, in lines of text."""

    def level_scores(self, z: Array) -> Array:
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
    """A family in which a link F turns each linear predictor into a probability."""

    link: str | Link = "logit"

    def __post_init__(self) -> None:
        _ = self.distribution  # refuses an unknown link

    @property
    def distribution(self) -> Link:
        return as_link(self.link)

    @property
    def is_concave(self) -> bool:
        return not self.has_heavy_tails

    @property
    def has_heavy_tails(self) -> bool:
        return self.link not in ("logit", "probit", "cloglog", "loglog")

    def with_functions(self, change: FunctionChange) -> Self:
        return self if isinstance(self.link, str) else replace(self, link=self.link.with_functions(change))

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
    def lower_shares(self, counts: Array) -> Array:
        """That probability at each split, as observed in the `counts` of the levels."""

    def limit_loglik(self, z: Predictors, y: Array, possible: Array) -> Array:
        if self.brackets:
            below, above = jnp.take_along_axis(possible, jnp.stack([jnp.maximum(y - 1, 0), y + 1]), 0, mode="clip")
            return self.relative_loglik((jnp.where(below, z[0], -jnp.inf), jnp.where(above, z[1], jnp.inf)), y)
        below, above = jnp.where(possible[:-1], z, -jnp.inf), jnp.where(possible[1:], z, jnp.inf)
        return self.relative_loglik(jnp.where(split_numbers(z) < y, below, above), y)

    def start(self, observed: Array) -> Array:
        return self.distribution.quantile(self.lower_shares(observed))

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [
            f"{self.distribution.name} {self.split_probability.format(response)} = threshold_j - x'b",
            "A positive slope means higher levels.",
        ]

    def level_scores(self, z: Array) -> Array:
        return super().level_scores(-namespace(z).cumsum(z, axis=0))

    def intercept_names(self, levels: Sequence[str]) -> list[str]:
        return [f"{low}|{high}" for low, high in pairwise(levels)]


def against_all(y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """`dominance_pairs` in which each row's level meets every other."""
    losers = (y + np.arange(1, n_levels)[:, None]) % n_levels
    return np.broadcast_to(y, losers.shape), losers


def against_zero(y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """`dominance_pairs` under a log link: no predictor may move for ever, but the mean of a zero may fall."""
    falls = np.broadcast_to(np.arange(1, n_levels)[:, None], (n_levels - 1, len(y)))
    rises = np.where((falls > 1) | (y > 0), falls, 0)
    return np.vstack([0 * falls, rises]), np.vstack([falls, 0 * falls])


def against_neighbours(y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """`dominance_pairs` in which each row's level meets those beside it. An end meets itself, which is harmless."""
    losers = np.clip(y + np.array([[-1], [1]]), 0, n_levels - 1)
    return np.broadcast_to(y, losers.shape), losers


def split_numbers(z: Array) -> Array:
    """0, 1, ... as a column, to compare with level codes: split j lies between levels j and j + 1."""
    return jnp.arange(len(z), dtype=jnp.int32)[:, None]
