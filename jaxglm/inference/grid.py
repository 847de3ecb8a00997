"""`grid`: typical rows to predict."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import DataError, nearest
from jaxglm.inference.averages import counterfactuals
from jaxglm.inference.validity import check_fit
from jaxglm.results.fit import Fit

_POINTS = 100


def grid(fit: Fit, values: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Build a table of typical rows to predict, in which only the chosen variables vary.

    The model's other variables are at their mean or commonest level. An offset is at its mean.

    Args:
        fit: A fitted model that has its rows.
        values: A value, or several, for each chosen variable. One whose value is None takes each of its levels, or 100
            steps over its range.

    Returns:
        A row for each combination of `values`, and a column for each of the model's variables.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.grid(fit, {"ses": [0, 1]}).round(3).to_dict("list")
        {'ses': [0, 1], 'life': [4.275, 4.275]}
    """
    check_fit(fit)
    problem, design, values = fit.inner.problem_for("grid"), fit.inner.model.design, values or {}
    worlds, offset = counterfactuals(problem), problem.data.rows.offset
    weights = problem.data.weights_at(worlds.rows)
    choices: dict[str, Iterable[object]] = {f"x{j}": [0.0] for j in range(design.n_given)}
    if offset is not None and design.offset_name:
        choices[design.offset_name] = [np.average(offset[worlds.rows], weights=weights)]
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
    return table if design.labels is None else table.set_axis(design.labels, axis=1)
