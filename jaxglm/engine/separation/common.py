"""Common separation in a single fit, which is settled before any search for a cone."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxglm.core.objective import Objective
from jaxglm.engine.data import TiledData
from jaxglm.engine.separation.recession import RecessionCone
from jaxglm.engine.separation.reduction import Moves, Reduction, is_reducible
from jaxglm.engine.separation.row_sets import RowSets


class CommonLimit(NamedTuple):
    """It is the whole limit if what remains has a finite and unique maximum."""

    cone: RecessionCone
    remaining: Objective[TiledData]
    #: The same likelihood, if possible with weights of zero, which the programs of a healthy fit can handle.
    rest: Objective[TiledData]


def has_extreme_level(objective: Objective[TiledData]) -> bool:
    """Whether a level of a factor that is held as codes separates by itself."""
    data, indicators = objective.data, objective.data.matrix.indicators
    if indicators is None or not is_reducible(objective.spec):
        return False
    moves, used = Moves.of(objective.spec), slice(None) if data.fields.weights is None else data.used_rows
    n_classes = moves.blocked.shape[1]
    cells = indicators.codes[used].astype(np.intp) * n_classes + moves.classes(data.y[used])
    counts = np.bincount(cells, minlength=(indicators.width + 1) * n_classes).reshape(-1, n_classes)
    return bool((counts[counts.any(axis=1)] @ moves.blocked.T == 0).any())


def common_limit(objective: Objective[TiledData]) -> CommonLimit | None:
    """None if counting finds nothing, or leaves no healthy fit."""
    spec, data, matrix = objective.spec, objective.data, objective.data.matrix
    if not is_reducible(spec):
        return None
    n_coded, used, y = matrix.indicators.width if matrix.indicators else 0, data.weights > 0, data.y[None]
    X = replace(matrix, n_columns=matrix.n_columns - n_coded, indicators=None).take(np.arange(data.n_rows))
    reduction = Reduction(Moves.of(spec), RowSets.of(spec, X, used, matrix.indicators), data.dtype)
    limit = reduction.limits(y, used[None]).get(0)
    if limit is None or not limit.n_diverging:
        return None
    spec = spec._replace(free=limit.free)
    remaining = rest = Objective(spec, data.with_rows(possible=reduction.possible([limit], y)[0] | ~used))
    if reduction.moves.settle_whole_rows:
        rest = Objective(spec, data.with_rows(weights=data.weights * reduction.unsettled([limit], y)[0]))
    return CommonLimit(limit.cone, remaining, rest) if (rest.summary.counts > 0).all() else None
