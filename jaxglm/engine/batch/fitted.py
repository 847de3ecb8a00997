"""`FittedBatch`: the inside of a `Fits`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import pandas as pd

from jaxglm.core.solution import Status
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.batch.shared import SharedModel
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.problem import Problem
from jaxglm.engine.query import Query
from jaxglm.engine.threads import parallel_map, serial_blas
from jaxglm.errors import DataError, TooFewLevels


class Members(Protocol):
    """The rows of a batch."""

    def problem(self, number: int) -> Problem: ...

    def without(self, columns: np.ndarray) -> BatchResults:
        """Fit them all again without these columns. They are set to zero, so that the same programs serve."""
        ...

    def fitted_rows(self, offset: object) -> tuple[Query, np.ndarray | None]:
        """With the member of each, unless every member has them all."""
        ...


@dataclass(frozen=True)
class FittedBatch:
    shared: SharedModel
    #: None if it was loaded from a file or fitted on Dask.
    members: Members | None
    keys: pd.Index
    results: BatchResults
    nobs: np.ndarray
    #: Without the rows: the members that their coefficients do not describe in full. None where one could not be kept.
    singles: Mapping[int, FittedModel | None] = field(default_factory=dict)

    @property
    def has_fit(self) -> np.ndarray:
        return np.isin(self.results.status, (Status.OK, Status.SEPARATION, Status.CROSSING))

    @property
    def names(self) -> list[str]:
        """Of the coefficients that any member has."""
        return self.results.names.tolist()

    def term_of_coefficients(self) -> np.ndarray:
        """The text is empty for an intercept."""
        labels, terms = [*(regressor.label for regressor in self.shared.design.regressors), ""], {}
        for _, structure in self.shared.level_sets:
            terms |= {name: labels[column] for name, column in zip(structure.names, structure.columns, strict=True)}
        return np.array([terms[name] for name in self.names], str)

    def index_by(self, labels: Sequence[str], name: str) -> pd.MultiIndex:
        """For a table with a row for each member and each of the `labels`."""
        keys = self.keys.repeat(len(labels))
        levels = [keys.get_level_values(level) for level in range(keys.nlevels)]
        return pd.MultiIndex.from_arrays([*levels, np.tile(labels, len(self.keys))], names=[*keys.names, name])

    @serial_blas
    def member(self, number: int) -> FittedModel:
        """It is fitted again from its rows, if they are still there. One that failed raises the reason."""
        if self.members is None:
            return self._kept(number)
        try:
            problem = self.members.problem(number)
        except TooFewLevels as error:
            raise DataError(f"The member {self.keys[number]!r} has no fit. {error}") from None
        fitted, options = FittedModel.of(problem), problem.model.options
        rtol, atol = problem.objective.eps**0.5, options.tol or (1e-3 if options.penalty else 1e-6)
        now, then = fitted.statistics.loglik, self.results.loglik[number]
        if np.isnan(now):  # a family with a dispersion may have only a deviance
            now, then = fitted.estimate.loglik, -self.results.deviance[number] / 2
        if not np.isclose(now, then, rtol, atol):
            raise DataError(f"The data of the member {self.keys[number]!r} have changed since it was fitted.")
        return fitted

    def _kept(self, number: int) -> FittedModel:
        if not self.has_fit[number] or (number in self.singles and self.singles[number] is None):
            status = Status(self.results.status[number]).label
            raise DataError(f"The member {self.keys[number]!r} has no fit here, as its status is {status}.")
        return self.singles.get(number) or self.shared.plain_member(self.results, number, self.nobs[number])

    def without_rows(self) -> "FittedBatch":
        if self.members is None:
            return self
        special = np.flatnonzero(self.has_fit & ~self.shared.is_plain(self.results)).tolist()
        singles = parallel_map(lambda number: self.member(number).without_rows(), special)
        return replace(self, members=None, singles=dict(zip(special, singles, strict=True)))
