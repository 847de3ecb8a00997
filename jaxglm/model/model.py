"""A loaded design, a response and a family, ready to fit."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxglm.core.families import Family
from jaxglm.core.layout import Layout
from jaxglm.design.design import Design
from jaxglm.design.response import Outcome, Response
from jaxglm.errors import DataError, listing
from jaxglm.model.basis import Basis
from jaxglm.model.loaded import Loaded, warn_of_design
from jaxglm.model.options import Options
from jaxglm.model.problem import Problem


@dataclass(frozen=True)
class Model:
    loaded: Loaded
    response: Response
    problem: Problem
    #: In a member of a batch: the parameters whose meaning in the shared design its rows do not determine.
    withheld: np.ndarray | None = None

    @classmethod
    def prepare(cls, design: Design, outcome: Outcome, X: Any, family: Family, options: Options) -> "Model":
        loaded = Loaded.of(design, X, Layout(family, max(len(outcome.labels_with_rows()), 2)), options)
        design = loaded.design
        response = outcome.settle(design.selection.used(), family, options.levels, options.reference)
        layout = Layout(family, len(response.levels))
        free = layout.per_parameter(design.intercept, ~loaded.basis.aliased)
        problem = Problem(layout, loaded.matrix, response.y, design.row_weights(), design.row_offsets(), free)
        model = cls(loaded, response, problem)
        check_names(model.names)
        return model

    @property
    def design(self) -> Design:
        return self.loaded.design

    @property
    def basis(self) -> Basis:
        return self.loaded.basis

    @property
    def layout(self) -> Layout:
        return self.problem.layout

    @property
    def reported(self) -> slice:
        return reported_part(self.layout, self.design)

    @cached_property
    def names(self) -> list[str]:
        return coefficient_names(self.layout.family, self.response.model_levels, self.design)

    @cached_property
    def aliased(self) -> list[str]:
        return [name for name, free in zip(self.names, self.problem.free[self.reported], strict=True) if not free]

    def starting_point(self, options: Options) -> np.ndarray | None:
        values = options.starting_values(self.names, self.problem.free[self.reported])
        if values is None:
            return None
        params = np.zeros(len(self.problem.free))
        params[self.reported] = values
        return self.basis.from_user(self.layout, params)

    def warn_of_data(self) -> None:
        self.response.warn_of_empty_levels()
        warn_of_design(self.design, self.basis)


def check_names(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"Several coefficients would be named {listing(repeated)}. Rename the column or the level.")


def reported_part(layout: Layout, design: Design) -> slice:
    """The parameters that the user sees."""
    return slice(0 if design.intercept else layout.n_intercepts, None)


def coefficient_names(family: Family, model_levels: list[str], design: Design) -> list[str]:
    layout = Layout(family, len(model_levels))
    return layout.names(model_levels, design.columns)[reported_part(layout, design)]
