"""`Model`: all that gives a fit's numbers their meaning. It holds none of the rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxglm.core.families.base import FAR
from jaxglm.core.form import ModelForm
from jaxglm.core.spec import ModelSpec
from jaxglm.core.standardiser import Standardiser
from jaxglm.core.structure import Structure
from jaxglm.engine.aliasing import Aliasing
from jaxglm.engine.options import Options
from jaxglm.engine.placement import Placement
from jaxglm.engine.structure import structure_of
from jaxglm.formula.design import Design
from jaxglm.formula.response import Response


class Totals(NamedTuple):
    """All that describing a fit needs to know of its rows."""

    nobs: float
    weight: float  # times any sampling weights
    n_dropped: int | None  # None for a member of a batch that has no rows any more
    n_weighted_rows: int | None = None  # None without frequency weights
    n_clusters: int | None = None
    has_sampling: bool = False
    n_count_rows: float | None = None  # None unless the response is a table of counts


@dataclass(frozen=True)
class Model:
    """Its parameters, which the solvers see, refer to standardised columns. Its coefficients refer to the user's."""

    design: Design
    response: Response
    aliasing: Aliasing
    options: Options  # those that are left once the rows and levels are settled
    totals: Totals
    #: In a member of a batch: the parameters whose meaning in the shared design its rows do not determine.
    not_estimable: np.ndarray | None = None

    @cached_property
    def structure(self) -> Structure:
        return structure_of(self.design, self.response.model_levels, self.options)

    @cached_property
    def spec(self) -> ModelSpec:
        return self.structure.spec(self.options.penalty, self.aliasing.aliased).on_scale(self.standardiser.scale)

    @cached_property
    def placement(self) -> Placement:
        return Placement.choose(self.options.dtype, self.options.devices)

    @property
    def standardiser(self) -> Standardiser:
        return self.aliasing.standardiser

    @property
    def form(self) -> ModelForm:
        return self.structure.form

    @property
    def names(self) -> list[str]:
        """Of the coefficients."""
        return self.structure.names

    @property
    def reported(self) -> np.ndarray:
        """The place of each coefficient among the parameters."""
        return self.structure.reported

    @cached_property
    def aliased(self) -> list[str]:
        return [name for name, free in zip(self.names, self.spec.free[self.reported], strict=True) if not free]

    @cached_property
    def identified(self) -> np.ndarray:
        """The coefficients that are estimable and not aliased."""
        free = self.spec.free
        return (free if self.not_estimable is None else free & ~self.not_estimable)[self.reported]

    @property
    def nobs(self) -> np.float64:
        return np.float64(self.totals.nobs)

    @property
    def n_params(self) -> int:
        return int(self.spec.free.sum())

    @property
    def df_test(self) -> float:
        """The degrees of freedom of t, which are infinite for z."""
        if self.totals.n_clusters is not None:
            return self.totals.n_clusters - 1.0
        return self.df_dispersion if self.form.family.has_dispersion else np.inf

    @property
    def df_dispersion(self) -> float:
        """Those of Pearson's statistic, to which a table of counts gives a term for each row."""
        n_rows = self.totals.n_count_rows
        return float((self.nobs if n_rows is None else n_rows * (len(self.response.levels) - 1)) - self.n_params)

    @property
    def is_survey(self) -> bool:
        """Whether it has sampling weights, whose scale is arbitrary."""
        return self.totals.has_sampling and not self.form.family.has_precision_weights

    def coefficients_of(self, params: np.ndarray) -> np.ndarray:
        """From the parameters to the coefficients. Further axes carry over."""
        return self.standardiser.to_user(self.spec, params)[self.reported]

    def covariance_of(self, cov: np.ndarray) -> np.ndarray:
        """From the covariance of the parameters to that of the coefficients."""
        return self.standardiser.cov_to_user(self.spec, cov)[self.reported][:, self.reported]

    def params_of(self, coef: np.ndarray) -> np.ndarray:
        """The inverse of `coefficients_of`."""
        params = np.zeros((len(self.spec.free), *coef.shape[1:]))
        params[self.reported] = coef
        params[~self.spec.free] = 0
        if self.form.family.vanishing:
            further = params[1 : self.form.n_intercepts]
            further[:] = np.where(np.isinf(further), FAR * np.sign(further), further)
        return self.standardiser.from_user(self.spec, params)

    def functionals(self) -> np.ndarray:
        """`coefficients_of` as a matrix."""
        return self.coefficients_of(np.diag(self.spec.free.astype(float)))

    def term_of_coefficients(self) -> np.ndarray:
        """The text is empty for an intercept."""
        labels = np.array([*(regressor.label for regressor in self.design.regressors), ""])
        return labels[self.structure.columns]

    def starting_point(self, options: Options) -> np.ndarray | None:
        """The parameters of the user's `start`, if there is one."""
        values = options.starting_values(self.names, self.spec.free[self.reported])
        return None if values is None else self.params_of(values)
