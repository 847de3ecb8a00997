"""`grid`: typical rows to predict."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import DataError, nearest
from jaxglm.inference.averages import counterfactuals
from jaxglm.model.result import Fit
from jaxglm.model.validity import require_rows

_POINTS = 100


def grid(fit: Fit, values: dict[str, Any] | None = None) -> pd.DataFrame:
    """A row for each combination of `values`, with the model's other variables at their mean or commonest level.

    A variable whose value is None takes each of its levels, or 100 steps over its range. An offset is at its mean.

    >>> import jaxglm as jg
    >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
    >>> jg.grid(fit, {"ses": [0, 1]}).round(3).to_dict("list")
    {'ses': [0, 1], 'life': [4.275, 4.275]}
    """
    require_rows(fit, "grid")
    model, values = fit._model, values or {}
    worlds, offset = counterfactuals(model), model.problem.offset
    weights = model.problem.weights_at(worlds.rows)
    choices: dict[str, Any] = {f"x{j}": [0.0] for j in range(model.design.n_given)}
    if offset is not None and model.design.offset_name:
        choices[model.design.offset_name] = [np.average(offset[worlds.rows], weights=weights)]
    for name in worlds.variables:
        column, spans = worlds.column(name), name in values and values[name] is None
        # A term such as x.fillna(0) keeps the rows in which x is missing.
        column, known = column.take(np.flatnonzero(~column.missing)), weights[~column.missing]
        if worlds.is_factor(column):
            codes, labels = column.labels()
            totals = np.bincount(codes, known)
            choices[name] = [labels[code] for code in (np.flatnonzero(totals) if spans else [totals.argmax()])]
        else:
            x = column.numbers()
            choices[name] = np.linspace(x.min(), x.max(), _POINTS) if spans else [np.average(x, weights=known)]
    for name in values.keys() - choices.keys():
        raise DataError(f"{name!r} is not a variable of the model. {nearest(name, choices)}")
    choices |= {
        name: given if pd.api.types.is_list_like(given) else [given]
        for name, given in values.items()
        if given is not None
    }
    table = pd.DataFrame(itertools.product(*choices.values()), columns=pd.Index(choices))
    return table if model.design.labels is None else table.set_axis(model.design.labels, axis=1)
