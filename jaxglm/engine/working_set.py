"""A lasso on many columns, most of which stay at zero, fitted on just those that matter."""

import itertools
from collections.abc import Callable

import jax
import numpy as np

from jaxglm.core.objective import Objective
from jaxglm.core.solution import Solution
from jaxglm.engine.data import TiledData

_MANY_COLUMNS = 128
_FEWEST = 32
# From here the set always grows, so that rounding cannot swap columns for ever.
_MOST_TURNS = 12


def suits_working_set(objective: Objective[TiledData]) -> bool:
    shrinkage, matrix = objective.spec.shrinkage, objective.data.matrix
    is_sparse = shrinkage is not None and bool(shrinkage.lasso.any())
    return is_sparse and matrix.n_columns >= _MANY_COLUMNS and matrix.indicators is None


def working_sets(
    objective: Objective[TiledData],
    start: np.ndarray | None,
    maximum: Callable[[Objective[TiledData], np.ndarray], Solution],
) -> Solution:
    """`maximum` fits some columns from a start. This only ends once the score shows that no other would leave zero."""
    spec, form, n_columns = objective.spec, objective.form, objective.data.matrix.n_columns
    assert spec.shrinkage is not None
    params = objective.start() if start is None else start
    kept, found, size = np.zeros(n_columns, bool), None, _FEWEST
    for turn in itertools.count(1):
        pull = np.abs(objective.score(params)) / (objective.total_weight * spec.shrinkage.lasso).clip(1e-300)
        urgency = form.split(np.where(params != 0, np.inf, spec.free * pull))[1].max(axis=1)
        n_active, n_waiting = np.isinf(urgency).sum(), np.count_nonzero(~(urgency[~kept] <= 1))
        if found is not None and not n_waiting:
            break
        # Sizes are powers of two, so that few programs are compiled.
        size *= 1 + (found is not None and (n_active + n_waiting > size or turn > _MOST_TURNS))
        while size < 1.25 * n_active:
            size *= 2
        kept = np.zeros(n_columns, bool)
        kept[np.argsort(-urgency)[:size]] = True
        places = form.per_parameter(True, kept)
        found = maximum(objective if kept.all() else _on_columns(objective, kept, places), params[places])
        params = np.zeros(len(params))
        params[places] = found.params
    return found._replace(params=params, cov=None)  # pyright: ignore


def _on_columns(objective: Objective[TiledData], kept: np.ndarray, places: np.ndarray) -> Objective[TiledData]:
    spec = objective.spec
    constraints = spec.constraints and spec.constraints._replace(matrix=spec.constraints.matrix[places][:, places])
    shrinkage = jax.tree.map(lambda weights: weights[places], spec.shrinkage)
    spec = spec._replace(
        free=spec.free[places], centred=spec.centred[kept], constraints=constraints, shrinkage=shrinkage
    )
    return Objective(spec, objective.data.on_columns(np.flatnonzero(kept)))
