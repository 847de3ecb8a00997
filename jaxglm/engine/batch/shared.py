"""What gives the coefficients of a batch's members their meaning, apart from the rows."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.core.solution import Status
from jaxglm.core.structure import Structure
from jaxglm.engine.aliasing import Aliasing
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.model import Model, Totals
from jaxglm.engine.options import Options
from jaxglm.engine.single import Estimate
from jaxglm.engine.statistics import Statistics
from jaxglm.engine.structure import for_levels_of, structure_of
from jaxglm.formula.design import Design
from jaxglm.formula.response import Response

MemberKind = Literal["groups", "outcomes", "data sets"]


class LevelSet(NamedTuple):
    """The levels that some members have, and the coefficients that follow from them."""

    response: Response
    structure: Structure

    @classmethod
    def of(cls, design: Design, response: Response, options: Options) -> "LevelSet":
        return cls(response, structure_of(design, response.model_levels, for_levels_of(response, options)))


@dataclass(frozen=True)
class SharedModel:
    members: MemberKind
    design: Design
    aliasing: Aliasing
    options: Options
    level_sets: list[LevelSet]
    level_set_of: np.ndarray  # for each member; -1 where it has none
    has_sampling: bool
    keys_are_columns: bool = False

    def params(
        self, results: BatchResults, structure: Structure, numbers: np.ndarray, finite: bool = False
    ) -> np.ndarray:
        """Of some members with that structure, on the user's scale, as (parameters, members).

        With `finite`, a member that the driver left incomplete gives a point of its limit.
        """
        params, places = np.zeros((len(structure.column_of), len(numbers))), _places(results, structure)
        coef = results.coef[numbers]
        for turn in np.flatnonzero(~np.isfinite(coef).all(axis=1)).tolist() if finite else ():
            coef[turn] = results.finite_part.get(int(numbers[turn]), coef[turn])
        params[structure.reported] = coef[:, places].T
        params[structure.form.per_parameter(False, self.aliasing.aliased)] = 0
        return params

    def is_plain(self, results: BatchResults) -> np.ndarray:
        """The members that are described in full by their coefficients."""
        plain = np.zeros(len(self.level_set_of), bool)
        for place, (_, structure) in enumerate(self.level_sets):
            numbers = np.flatnonzero(self.level_set_of == place)
            plain[numbers] = np.isfinite(self.params(results, structure, numbers)).all(axis=0)
        family = self.options.family
        if family.has_precision_weights or (family.has_dispersion and not family.is_quadratic):
            plain[:] = False  # the dispersion does not follow from the deviance
        return plain & (results.status == Status.OK) & ~results.degenerate

    def plain_member(self, results: BatchResults, number: int, nobs: float) -> FittedModel:
        """From the results alone, which do not hold its null deviance or its dropped rows."""
        response, structure = self.level_sets[self.level_set_of[number]]
        df, deviance, places = results.df[number], results.deviance[number], _places(results, structure)
        n_clusters = int(df) + 1 if self.options.cov == "cluster" and np.isfinite(df) else None
        totals = Totals(nobs, np.nan if self.has_sampling else nobs, None, None, n_clusters, self.has_sampling)
        model = Model(self.design, response, self.aliasing, for_levels_of(response, self.options), totals)
        coef, cov = results.coef[number, places], results.cov[number][np.ix_(places, places)]
        dispersion = (
            deviance * nobs / totals.weight / (nobs - model.n_params) if model.form.family.has_dispersion else 1
        )
        statistics = Statistics(coef, model.params_of(model.params_of(cov).T), results.loglik[number], dispersion)
        return FittedModel(model, Estimate.at(model.params_of(coef), -deviance / 2), statistics)


def _places(results: BatchResults, structure: Structure) -> np.ndarray:
    return results.names.get_indexer(pd.Index(structure.names))
