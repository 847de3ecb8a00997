"""Predicting rows that belong to different members of a batch."""

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.batch.fits import Fits
from jaxglm.core.layout import Layout
from jaxglm.design.design import Design
from jaxglm.design.response import Response
from jaxglm.errors import DataError
from jaxglm.model.model import coefficient_names, reported_part
from jaxglm.model.predicted import probabilities_at
from jaxglm.model.prediction import Kind, values_of
from jaxglm.runtime.placement import Placement


def member_values(
    fits: Fits,
    design: Design,
    response: Response,
    aliased: np.ndarray,
    kind: Kind,
    members: np.ndarray,
    X: Any,
    offsets: np.ndarray | None,
) -> np.ndarray:
    """The link or the probabilities of each row of `X` under its member, as (values, rows). Member -1 gives NaN."""
    family, options, X = fits.family, fits._members.options, np.asarray(X)
    if np.isinf(X).any():
        raise DataError(f"{design.columns[np.isinf(X).any(axis=0).argmax()]!r} holds an infinite value.")
    layout = Layout(family, len(response.levels))
    values = np.full((layout.n_levels - (kind == "link"), len(X)), np.nan)

    numbers, position = np.unique(members, return_inverse=True)
    params = np.zeros((layout.n_params(X.shape[1]), len(numbers)))
    columns = fits._results.names.get_indexer(pd.Index(coefficient_names(family, response.model_levels, design)))
    params[reported_part(layout, design)] = fits._results.coef[np.ix_(numbers, columns)].T
    params[layout.per_parameter(False, aliased)] = 0
    fitted = (numbers >= 0) & fits._has_fit()[numbers]
    plain = fitted & np.isfinite(params).all(axis=0)

    if len(rows := np.flatnonzero(plain[position])):
        intercepts, slopes = layout.split(params[:, position[rows]])
        eta = np.einsum("pkn,np->kn", slopes, X[rows]) + (0 if offsets is None else offsets[rows])
        z = intercepts + family.slope_sign * eta
        values[:, rows] = (
            z if kind == "link" else probabilities_at(layout, z, Placement.choose(options.dtype, options.devices))
        )

    order = np.argsort(position, kind="stable")
    bounds = np.searchsorted(position[order], np.arange(len(numbers) + 1))
    for turn in np.flatnonzero(fitted & ~plain):
        rows, fit = order[bounds[turn] : bounds[turn + 1]], fits._fit(int(numbers[turn]))
        own = values_of(fit._model, fit._estimate, kind, X[rows], None if offsets is None else offsets[rows])
        own[:, fit._model.basis.breaks_relations(X[rows])] = np.nan
        values[:, rows] = _among_shared_levels(own, fit._model.response, response, kind, layout)
    return values


def _among_shared_levels(values: np.ndarray, own: Response, shared: Response, kind: Kind, layout: Layout) -> np.ndarray:
    """A level that the member lacks has probability zero, and no link."""

    def labels(response: Response) -> list[str]:
        if kind != "link":
            return response.model_levels
        return [
            f"{name} {response.model_levels[0] * layout.family.slopes_per_level}"
            for name in layout.family.intercept_names(response.model_levels)
        ]

    absent = np.where(np.isnan(values).all(axis=0) | (kind == "link"), np.nan, 0)
    return np.vstack([values, absent])[pd.Index(labels(own)).get_indexer(pd.Index(labels(shared)))]
