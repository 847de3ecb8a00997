"""Cumulative link models, proportional odds among them."""

from dataclasses import dataclass

import numpy as np

from jaxglm.core.backend import Array
from jaxglm.core.families.base import OrdinalFamily, Predictors, against_neighbours


@dataclass(frozen=True)
class Cumulative(OrdinalFamily):
    """Cumulative link models for ordered levels: `P(Y <= j) = F(threshold_j - x'b - offset)`.

    A positive slope means higher levels. With the logit link this is the proportional odds model, where `exp(slope)`
    multiplies the odds of being above any split. It is R's `MASS::polr` and `ordinal::clm`.

    Args:
        link: F, as `"logit"`, `"probit"`, `"cloglog"`, `"loglog"`, `"cauchit"` or a `Link`.

    Examples:
        With thresholds of 0 and 1 and a slope of 1, these are the chances of the three levels at x = 1.

        >>> import jaxglm as jg
        >>> fitted = jg.core.probs([0.0, 1.0, 1.0], [[1.0]], None, jg.Cumulative(), n_levels=3)
        >>> [round(value, 3) for value in fitted[0].tolist()]
        [0.269, 0.231, 0.5]
    """

    title = "Cumulative"
    brackets = True
    splits_stand_alone = True

    @property
    def split_probability(self) -> str:
        return "P({0} <= j)"

    def relative_loglik(self, z: Predictors, y: Array) -> Array:
        return self.distribution.log_between(*z)

    def dominance_pairs(self, y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        return against_neighbours(y, n_levels)

    def lower_shares(self, counts: Array) -> Array:
        return counts.cumsum()[:-1] / counts.sum()
