"""Fitting the groups of one table in memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.batch.division import Division
from jaxglm.batch.fits import Fits
from jaxglm.batch.results import Results
from jaxglm.batch.shared import Shared
from jaxglm.model.model import Model
from jaxglm.model.prediction import Query


def fit_each_group(shared: Shared, X: np.ndarray, group_of: np.ndarray, keys: pd.Index, bar: Any) -> Fits:
    """`group_of` is for each row of the table."""
    design, (response, structure) = shared.design, shared.level_sets[0]
    member_of = design.selection.of_design(group_of)
    division = Division(design, response, X, member_of, len(keys), shared.options, shared.basis.aliased)
    results = Results(len(keys), structure.names, bar)
    division.fit(results)
    return Fits(shared, _Groups(division, group_of), keys, results, division.nobs)


@dataclass(frozen=True)
class _Groups:
    division: Division
    group_of: np.ndarray

    def model(self, number: int) -> Model:
        return self.division.model(number, np.flatnonzero(self.group_of == number))

    def fitted_rows(self, offset: Any) -> tuple[Query, np.ndarray]:
        return Query.fitted(self.division.design, [(slice(None), self.division.X)], offset), self.group_of
