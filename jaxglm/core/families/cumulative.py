"""Cumulative link models, proportional odds among them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from jaxglm.core.families.base import OrdinalFamily, Predictors, against_neighbours


@dataclass(frozen=True)
class Cumulative(OrdinalFamily):
    """P(Y <= j) = F(theta_j - x'b - offset). As R's `MASS::polr` and `ordinal::clm`."""

    title = "Cumulative"
    brackets = True
    splits_stand_alone = True

    @property
    def split_probability(self) -> str:
        return "P({0} <= j)"

    def loglik(self, z: Predictors, y: Array) -> Array:
        return self.distribution.log_between(*z)

    def contests(self, y: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        return against_neighbours(y, n_levels)

    def lower_shares(self, counts: Any) -> Any:
        return counts.cumsum()[:-1] / counts.sum()
