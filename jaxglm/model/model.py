"""A loaded design, a response and a family, ready to fit."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxglm.core.layout import Layout
from jaxglm.core.likelihood import Objective
from jaxglm.core.penalties import ElasticNet
from jaxglm.design.absent import ABSENT
from jaxglm.design.design import Design
from jaxglm.design.response import Outcome, Response, TooFewLevels
from jaxglm.errors import listing, warn
from jaxglm.model.basis import Basis
from jaxglm.model.loaded import Loaded, warn_of_design
from jaxglm.model.options import Options
from jaxglm.model.problem import Problem
from jaxglm.model.structure import Structure, for_levels_of
from jaxglm.runtime.matrix import TiledMatrix
from jaxglm.runtime.placement import Placement


class Totals(NamedTuple):
    """All that describing a fit needs to know of its rows."""

    nobs: float
    weight: float  # times any sampling weights
    n_dropped: Any  # None for a member of a batch that has no rows any more
    n_weighted_rows: int | None  # None without frequency weights
    n_clusters: int | None
    has_sampling: bool
    n_count_rows: float | None = None  # None unless the response is a table of counts

    @classmethod
    def of(cls, design: Design, problem: Problem) -> "Totals":
        selection, has_sampling = design.selection, problem.sampling is not None
        return cls(
            float(selection.frequencies().sum() if has_sampling else problem.total_weight),
            float(problem.total_weight),
            int(np.count_nonzero(selection.dropped)),
            None if selection.weights is None else len(problem.used_rows),
            None if problem.clusters is None else int(problem.n_clusters),
            has_sampling,
            selection.n_count_rows(),
        )


@dataclass(frozen=True)
class Model:
    loaded: Loaded
    response: Response
    structure: Structure
    problem: Problem
    options: Options  # those that are left once the rows and levels are settled
    totals: Totals
    #: In a member of a batch: the parameters whose meaning in the shared design its rows do not determine.
    withheld: np.ndarray | None = None

    @classmethod
    def prepare(cls, design: Design, outcome: Outcome, X: Any, options: Options) -> "Model":
        loaded = Loaded.of(design, X, len(outcome.labels_with_rows()), options)
        design = loaded.design
        response = outcome.settle(design.selection.used(), options.needs, options.levels, options.reference)
        options = replace(
            for_levels_of(response, options.for_design(design)).for_members,
            devices=loaded.matrix.tiling.placement.devices,
        )
        structure = Structure.of(design, response.model_levels, options)
        problem = problem_of(
            structure.objective(loaded.basis.aliased, loaded.basis.scale), design, loaded.matrix, response.y
        )
        if problem.clusters is not None and problem.n_clusters < 2:
            raise TooFewLevels("cluster has the same value in every row used. It needs at least two clusters.")
        return cls(loaded, response, structure, problem, options, Totals.of(design, problem))

    @classmethod
    def without_rows(
        cls, design: Design, basis: Basis, response: Response, options: Options, totals: Totals, withheld: Any = None
    ) -> "Model":
        """One that can only describe itself and predict."""
        structure = Structure.of(design, response.model_levels, options)
        objective = structure.objective(basis.aliased, basis.scale)
        problem = Problem(**vars(objective), matrix=ABSENT, y=ABSENT, weights=ABSENT, offset=ABSENT)
        loaded = Loaded(design.without_rows(), basis, ABSENT, ABSENT)
        return cls(loaded, replace(response, y=ABSENT), structure, problem, options, totals, withheld)

    @property
    def has_rows(self) -> bool:
        return self.loaded.matrix is not ABSENT

    @cached_property
    def placement(self) -> Placement:
        return Placement.choose(self.options.dtype, self.options.devices)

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
    def reported(self) -> np.ndarray:
        return self.structure.reported

    @property
    def names(self) -> list[str]:
        return self.structure.names

    @cached_property
    def aliased(self) -> list[str]:
        return [name for name, free in zip(self.names, self.problem.free[self.reported], strict=True) if not free]

    @cached_property
    def frequencies(self) -> np.ndarray:
        """Of the rows used."""
        return self.design.selection.frequencies()[self.problem.used_rows]

    @property
    def nobs(self) -> np.float64:
        return np.float64(self.totals.nobs)

    @property
    def df_test(self) -> float:
        if self.totals.n_clusters is not None:
            return self.totals.n_clusters - 1.0
        return float(self.nobs - self.problem.free.sum()) if self.layout.family.has_dispersion else np.inf

    def units(self, clusters: bool = True) -> tuple[np.ndarray | None, np.ndarray]:
        """What the errors take to be independent: a code for each row used, unless each stands alone, and the
        frequency of each unit. Without `clusters`, those of the model are ignored.
        """
        problem = self.problem
        clustered = clusters and problem.clusters is not None
        codes = problem.clusters if clustered else problem.count_rows
        if codes is None or not self.options.is_robust:
            return None, self.frequencies
        found, units = np.unique(codes[problem.used_rows], return_inverse=True)
        return units, np.ones(len(found)) if clustered or problem.copies is None else problem.copies[found]

    def params_of(self, coef: np.ndarray) -> np.ndarray:
        """The standardised parameters of coefficients as they are reported. Further axes carry over."""
        params = np.zeros((len(self.problem.free), *coef.shape[1:]))
        params[self.reported] = coef
        params[~self.problem.free] = 0
        return self.basis.from_user(self.problem, params)

    @cached_property
    def identified(self) -> np.ndarray:
        """The coefficients that are neither aliased nor withheld."""
        return (self.problem.free if self.withheld is None else self.problem.free & ~self.withheld)[self.reported]

    def term_of_coefficients(self) -> np.ndarray:
        """Empty text for an intercept."""
        labels = np.array([*(regressor.label for regressor in self.design.regressors), ""])
        return labels[self.structure.columns]

    def functionals(self) -> np.ndarray:
        """The matrix that gives the reported coefficients from the standardised parameters."""
        free = self.problem.free
        return self.basis.to_user(self.problem, np.diag(free.astype(float)))[self.reported]

    def starting_point(self, options: Options) -> np.ndarray | None:
        values = options.starting_values(self.names, self.problem.free[self.reported])
        return None if values is None else self.params_of(values)

    def warn_of_data(self) -> None:
        warn_of_response(self.response, self.options)
        warn_of_design(self.design, self.basis)


def problem_of(objective: Objective, design: Design, matrix: TiledMatrix, y: np.ndarray) -> Problem:
    return Problem(
        **vars(objective),
        matrix=matrix,
        y=y if objective.layout.family.numeric else y.astype(np.int32, copy=False),
        weights=design.row_weights(),
        offset=design.row_offsets(),
        sampling=design.row_sampling(),
        clusters=design.row_clusters(),
        count_rows=design.selection.count_rows,
        copies=design.selection.copies,
    )


def warn_of_response(response: Response, options: Options) -> None:
    response.warn_of_empty_levels()
    warn_of_fractional_counts([response], options)


def warn_of_fractional_counts(responses: Iterable[Response], options: Options) -> None:
    if not options.family.counts_events or options.is_robust or isinstance(options.penalty, ElasticNet):
        return
    if names := [response.name for response in responses if (response.y != np.rint(response.y)).any()]:
        warn(
            f"{listing(names)} is not always a whole number. The estimates hold, but the standard errors assume "
            "counts. For a rate, fit the count with the log of the exposure as offset; otherwise use cov='sandwich'."
        )
