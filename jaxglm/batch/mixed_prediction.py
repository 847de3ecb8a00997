"""Predicting rows that belong to different members of a batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.batch.fits import Fits
from jaxglm.core.layout import Layout
from jaxglm.design.design import Design
from jaxglm.design.response import Response
from jaxglm.model.predicted import fitted_at, refuse_infinite
from jaxglm.model.prediction import Kind, n_values, values_of
from jaxglm.model.structure import Structure
from jaxglm.runtime.placement import Placement


@dataclass(frozen=True)
class SharedDesign:
    """What gives the coefficients of some members their meaning."""

    design: Design
    response: Response
    structure: Structure
    aliased: np.ndarray

    def values(self, fits: Fits, kind: Kind, members: np.ndarray, X: Any, offsets: np.ndarray | None) -> np.ndarray:
        """The link or the fitted values of each row of `X` under its member, as (values, rows). Member -1 gives NaN."""
        structure, layout, options, X = self.structure, self.structure.layout, fits._members.options, np.asarray(X)
        refuse_infinite(self.design.columns, X)
        values = np.full((n_values(layout, kind), len(X)), np.nan)

        numbers, position = np.unique(members, return_inverse=True)
        params = np.zeros((len(structure.column_of), len(numbers)))
        columns = fits._results.names.get_indexer(pd.Index(structure.names))
        params[structure.reported] = fits._results.coef[np.ix_(numbers, columns)].T
        params[layout.per_parameter(False, self.aliased)] = 0
        fitted = (numbers >= 0) & fits._has_fit()[numbers]
        plain = fitted & np.isfinite(params).all(axis=0)

        if len(rows := np.flatnonzero(plain[position])):
            params = params if structure.ties is None else structure.ties.matrix @ np.where(plain, params, 0)
            intercepts, slopes = layout.split(params[:, position[rows]])
            eta = np.einsum("pkn,np->kn", slopes, X[rows])
            z = layout.link(intercepts, layout.with_offset(eta, None if offsets is None else offsets[rows]))
            values[:, rows] = (
                z if kind == "link" else fitted_at(layout, z, Placement.choose(options.dtype, options.devices))
            )

        order = np.argsort(position, kind="stable")
        bounds = np.searchsorted(position[order], np.arange(len(numbers) + 1))
        for turn in np.flatnonzero(fitted & ~plain):
            rows, fit = order[bounds[turn] : bounds[turn + 1]], fits._fit(int(numbers[turn]))
            own = values_of(fit._model, fit._estimate, kind, X[rows], None if offsets is None else offsets[rows])
            own[:, fit._model.basis.breaks_relations(X[rows])] = np.nan
            values[:, rows] = (
                _among_shared_levels(own, fit._model.response, self.response, kind, layout) if layout.n_levels else own
            )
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
