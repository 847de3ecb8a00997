"""One member of a batch, fitted by itself: the exact answer for those that the driver leaves."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jaxglm.design.column import Column
from jaxglm.design.response import Outcome
from jaxglm.design.rows import Selection
from jaxglm.errors import ConvergenceError, DataError
from jaxglm.model.estimate import estimate
from jaxglm.model.model import Model
from jaxglm.model.options import Options
from jaxglm.model.result import Fit


@dataclass(frozen=True)
class Settled:
    """Under the names of the shared model. What the member's rows cannot identify is NaN."""

    coef: np.ndarray
    cov: np.ndarray
    loglik: float
    status: str
    complete: bool = False  # its rows hold every level, and identify all that the shared model's do

    @classmethod
    def failed(cls, size: int, status: str) -> "Settled":
        return cls(np.full(size, np.nan), np.full((size, size), np.nan), np.nan, status)


def member_model(shared: Model, rows: np.ndarray, weights: np.ndarray, y: np.ndarray) -> Model:
    """The `shared` model on some of its rows, with these weights and level codes."""
    problem, response = shared.problem, shared.response
    X = shared.user_columns(rows)
    X[:, shared.basis.aliased] = 0  # so that they take no part in the member's own aliasing
    none_missing = np.zeros(len(rows), bool)
    design = replace(
        shared.design,
        selection=Selection(pd.RangeIndex(len(rows)), none_missing, None, weights),
        outcome=Outcome(response.name, np.array(response.model_order)[y], response.levels, ordered=True, declared=True),
        offset=None if problem.offset is None else Column("offset", problem.offset[rows], none_missing),
    )
    keeps_reference = response.reference and (y == 0).any()
    reference = response.levels[response.reference] if keeps_reference else None
    options = Options(reference=reference, dtype=problem.dtype, devices=problem.placement.devices)
    return Model.prepare(design, X, problem.layout.family, options)


def settle(shared: Model, rows: np.ndarray, weights: np.ndarray, y: np.ndarray) -> Settled:
    size = len(shared.names)
    try:
        model = member_model(shared, rows, weights, y)
    except DataError:
        return Settled.failed(size, "too_few")
    try:
        fit = Fit(model, estimate(model.problem))
        coef, cov = fit.coef.to_numpy(), fit.cov.to_numpy()
    except (ConvergenceError, DataError):
        return Settled.failed(size, "not_converged")

    known = ~_undetermined(model)
    if model.layout.family.slopes_per_level and model.response.model_levels[0] != shared.response.model_levels[0]:
        known[:] = False  # contrasts with another reference
    positions = pd.Index(shared.names).get_indexer(pd.Index(model.names))
    known &= positions >= 0
    result = Settled.failed(size, fit.status)
    result.coef[positions[known]] = coef[known]
    result.cov[np.ix_(positions[known], positions[known])] = cov[np.ix_(known, known)]
    return replace(result, loglik=fit.loglik, complete=known.sum() == size - len(shared.aliased))


def _undetermined(model: Model) -> np.ndarray:
    """The coefficients that take part in any relation among the columns, and not only the last of each."""
    basis, layout = model.basis, model.layout
    if basis.relations is None:
        return np.zeros(len(model.names), bool)
    relations = basis.relations / np.abs(basis.relations).max(axis=0)
    slopes = np.where(np.abs(relations[1:]) > 1e-7, relations[1:], 0)
    shifts = slopes * (basis.centre / basis.scale)[:, None]
    constant = np.abs(relations[0] - shifts.sum(axis=0)) > 1e-7 * (1 + np.abs(shifts).sum(axis=0))
    return layout.per_parameter(constant.any(), slopes.any(axis=1))[model.reported]
