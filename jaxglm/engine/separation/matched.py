"""Separation in matched sets: directions that put no event below a non-event of its set, and some above."""

import numpy as np
import pandas as pd

from jaxglm.core.objective import Objective
from jaxglm.engine.data import TiledData
from jaxglm.engine.separation.constraints import ListedConstraints
from jaxglm.engine.separation.projection import Cone
from jaxglm.engine.separation.recession import TIE, RecessionCone, always_zero, free_in_limit, null_space
from jaxglm.formula.limits import fits_in_memory

_COPIES_OF_PAIRS = 10


def limit_of_sets(objective: Objective[TiledData]) -> tuple[RecessionCone, Objective[TiledData]] | None:
    """As `find_limit`. It is also None where the pairs of an event and a non-event are too many to list."""
    spec, data = objective.spec, objective.data
    rows, tie, codes = data.used_rows, TIE[data.dtype.itemsize], np.asarray(data.rows.clusters)
    sets, is_event = codes[rows], data.y[rows] == 1
    n_pairs = np.bincount(sets, is_event) @ np.bincount(sets, ~is_event)
    if not fits_in_memory(int(_COPIES_OF_PAIRS * 8 * n_pairs * len(spec.free))):
        return None
    members = pd.DataFrame({"set": sets, "place": np.arange(len(rows))})
    pairs = members.loc[is_event].merge(members.loc[~is_event], on="set")[["place_x", "place_y"]].to_numpy()
    X = np.pad(data.matrix.take(rows).T.astype(float), [(0, 0), (1, 0)]) * spec.free
    normals = X[pairs[:, 0]] - X[pairs[:, 1]]
    constraints = ListedConstraints(normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1))
    free = np.eye(len(spec.free))[:, spec.free]
    tied = always_zero(constraints, np.ones(len(pairs), bool), free, tie)
    if tied.all():
        return None
    span, precision = null_space(constraints, tied, free, tie / 10)
    if not span.shape[1]:
        return None
    # A row that is tied with no other is predicted perfectly, so it becomes a set of its own, which adds nothing.
    settled, codes = np.delete(rows, pairs[tied].ravel()), codes.copy()
    codes[settled] = codes.max() + 1 + np.arange(len(settled))
    remaining = Objective(spec._replace(free=free_in_limit(spec.free, span)), data.with_rows(clusters=codes))
    return RecessionCone(Cone(constraints, ~tied, span, ridge=0), precision), remaining
