"""The bootstrap."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.batch import driver, member
from jaxglm.batch.resampling import Pairs
from jaxglm.core import newton
from jaxglm.core.screen import largest_variance
from jaxglm.errors import DataError, check_choice, warn
from jaxglm.model.options import check_count, check_level
from jaxglm.model.result import Fit


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap:
    _fit: Fit
    _scheme: Pairs
    _samples: np.ndarray
    _status: np.ndarray


def bootstrap(fit: Fit, n: int, seed: int | None = None) -> Bootstrap:
    model, found = fit._model, fit._estimate
    problem, layout = model.problem, model.layout
    rows = problem.used_rows
    shape = driver.plan_shape(layout, len(rows), problem.matrix.n_columns, n, problem.placement)
    scheme = Pairs(seed, len(rows), None if model.design.selection.weights is None else problem.weights[rows], shape)
    shared = {
        "X": shape.matrix(problem.matrix.take(rows)),
        "y": shape.vectors(problem.y[rows], np.int32),
        "offset": shape.vectors(np.zeros(len(rows)) if problem.offset is None else problem.offset[rows]),
    }
    reach = problem.radius * np.sqrt(largest_variance(found.cov))
    tol = min(3e-3 / np.sqrt(reach), 2e-3 / reach, 1e-2)
    batch = driver.Batch(layout, shape, shared, lambda i: {"weights": scheme.weights(i)}, problem.free, problem.radius, tol, (found.params, found.cov))
    params = np.full((n, len(problem.free)), np.nan)
    for numbers, solved in driver.solve(batch, np.arange(n)):
        params[numbers] = solved.params
    return Bootstrap(fit, scheme, params, tol)
