"""What gives the coefficients of a batch's members their meaning, apart from the rows."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.batch.results import OK, Results
from jaxglm.design.absent import ABSENT
from jaxglm.design.design import Design
from jaxglm.design.response import Response
from jaxglm.model.basis import Basis
from jaxglm.model.estimate import Estimate
from jaxglm.model.model import Model, Totals
from jaxglm.model.options import Options
from jaxglm.model.result import Fit
from jaxglm.model.structure import Structure, for_levels_of

MemberKind = Literal["groups", "outcomes", "data sets"]


class LevelSet(NamedTuple):
    response: Response
    structure: Structure

    @classmethod
    def of(cls, design: Design, response: Response, options: Options) -> "LevelSet":
        return cls(response, Structure.of(design, response.model_levels, for_levels_of(response, options)))


@dataclass(frozen=True)
class Shared:
    members: MemberKind
    design: Design
    basis: Basis
    options: Options
    level_sets: list[LevelSet]
    level_set_of: np.ndarray  # for each member; -1 where it has none
    keys_are_columns: bool = False
    has_sampling: bool = False  # set once the rows are gone

    @classmethod
    def of_alike(
        cls, members: MemberKind, design: Design, basis: Basis, options: Options, response: Response, n_members: int
    ) -> "Shared":
        return cls(
            members, design, basis, options, [LevelSet.of(design, response, options)], np.zeros(n_members, np.int8)
        )

    def without_rows(self) -> "Shared":
        level_sets = [LevelSet(replace(response, y=ABSENT), structure) for response, structure in self.level_sets]
        return replace(
            self,
            design=self.design.without_rows(),
            level_sets=level_sets,
            has_sampling=self.design.selection.sampling is not None,
        )

    def params(self, results: Results, structure: Structure, numbers: np.ndarray) -> np.ndarray:
        """Of some members with that structure, as (parameters, members)."""
        params = np.zeros((len(structure.column_of), len(numbers)))
        params[structure.reported] = results.coef[
            np.ix_(numbers, results.names.get_indexer(pd.Index(structure.names)))
        ].T
        params[structure.layout.per_parameter(False, self.basis.aliased)] = 0
        return params

    def is_plain(self, results: Results) -> np.ndarray:
        """The members that are described in full by their coefficients."""
        plain = np.zeros(len(self.level_set_of), bool)
        for place, (_, structure) in enumerate(self.level_sets):
            numbers = np.flatnonzero(self.level_set_of == place)
            plain[numbers] = np.isfinite(self.params(results, structure, numbers)).all(axis=0)
        return plain & (results.codes == OK) & ~results.degenerate

    def fit_of(self, results: Results, number: int, nobs: float) -> Fit:
        """A plain member, from the results alone. They do not hold its null deviance or its dropped rows."""
        response, structure = self.level_sets[self.level_set_of[number]]
        df, places = results.df[number], results.names.get_indexer(pd.Index(structure.names))
        n_clusters = int(df) + 1 if self.options.cov == "cluster" and np.isfinite(df) else None
        totals = Totals(nobs, np.nan if self.has_sampling else nobs, None, None, n_clusters, self.has_sampling)
        model = Model.without_rows(self.design, self.basis, response, for_levels_of(response, self.options), totals)
        coef, cov = results.coef[number, places], results.cov[number][np.ix_(places, places)]
        params, cov = model.params_of(coef), model.params_of(model.params_of(cov).T)
        figures = {
            "coef": coef,
            "cov": cov,
            "loglik": results.loglik[number],
            "null_deviance": np.nan,
            "null_loglik": np.nan,
            "n_crossing": 0,
        }
        return Fit._of_figures(model, Estimate(model.problem, params, None, -results.deviance[number] / 2, 0), figures)
