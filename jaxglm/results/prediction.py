"""What `Fit.predict` can be asked for, and its labelled results."""

from typing import Literal, get_args

import numpy as np
import pandas as pd

from jaxglm.core.backend import Array
from jaxglm.core.families import Family, Matched
from jaxglm.core.form import ModelForm
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.matched import MatchedData
from jaxglm.engine.predicted import LINK, of_used_rows, predicted
from jaxglm.engine.query import Positions, Query, refuse_offset
from jaxglm.errors import DataError, check_choice
from jaxglm.formula.response import Response

PredictionKind = Literal["response", "probs", "class", "link", "cumulative"]


def predict(fitted: FittedModel, data: object, kind: PredictionKind, offset: object) -> pd.Series | pd.DataFrame:
    model, found = fitted.model, fitted.estimate
    if isinstance(model.form.family, Matched) and kind == "response" and data is None:
        refuse_offset(offset)
        return _within_sets(fitted)
    check_kind(model.form.family, kind, data is not None)
    first, width = first_level(model.form, kind), n_values(model.form, kind)

    def compute(_: Positions, X: Array, offsets: np.ndarray | None) -> np.ndarray:
        return predicted(model, found, X, offsets, first)

    if data is not None:
        query = Query.new(model.design, data, offset)
        values = query.evaluate(model.aliasing, width, compute)
    elif (problem := fitted.problem_for("Predicting without data")).data.maps_in_place(width) and found.cone is None:
        query = Query.fitted(problem.frame, problem.unused_chunks(), offset)
        values, positions = query.evaluate(model.aliasing, width, compute), problem.frame.table_rows()
        for chunk, part in of_used_rows(problem, found, first):
            values[:, positions[problem.data.used_rows[chunk]]] = part
    else:
        query = Query.fitted(problem.frame, problem.loaded.user_chunks(), offset)
        values = query.evaluate(model.aliasing, width, compute)
    return labelled(model.form.family, model.response, kind, values, query.table.index)


def _within_sets(fitted: FittedModel) -> pd.Series:
    """Each fitted row's chance of being an event, given the number of events in its matched set."""
    frame, data = fitted.problem.frame, fitted.maximised.data
    assert isinstance(data, MatchedData)
    chances, rows = np.full(len(frame.table.index), np.nan), data.used_rows
    chances[frame.table_rows()[rows]] = (data.y - data.residuals(fitted.estimate.params))[rows].clip(0, 1)
    return pd.Series(chances, frame.table.index, name=fitted.model.response.name)


def check_kind(family: Family, kind: str, has_data: bool = False) -> None:
    check_choice("kind", kind, get_args(PredictionKind))
    if isinstance(family, Matched) and not (kind == "link" and has_data):
        raise DataError(
            "For matched sets, a single fit has predict(data, kind='link'), and predict() for the probability of each "
            "fitted row within its set. Other predictions would need the sets' own intercepts."
        )
    if family.numeric and kind not in ("response", "link"):
        raise DataError(f"kind={kind!r} needs levels, which the {family.title} family does not have.")
    if kind == "cumulative" and family.slopes_per_level:
        raise DataError(f"kind='cumulative' needs ordered levels, which the {family.title} family does not have.")


def n_values(form: ModelForm, kind: PredictionKind) -> int:
    first = first_level(form, kind)
    return form.n_intercepts if first is None else max(form.n_levels, 1) - first


def first_level(form: ModelForm, kind: PredictionKind) -> int | None:
    """The first level whose probability is needed. A binary response is the probability of its event alone."""
    return LINK if kind == "link" else int(kind == "response" and form.family.fixed_levels == 2)


def is_one_column(family: Family, kind: PredictionKind) -> bool:
    if kind == "link":
        return family.fixed_levels == 2 or (family.numeric and not family.other_predictors)
    return kind == "class" or (kind == "response" and (family.fixed_levels == 2 or family.numeric))


def labelled(
    family: Family, response: Response, kind: PredictionKind, values: np.ndarray, index: pd.Index
) -> pd.Series | pd.DataFrame:
    """From the link or the probabilities, in the model's order of levels, to what the user asked for."""
    if kind != "class" and is_one_column(family, kind):
        return pd.Series(values[-1], index, name=response.name, copy=False)
    if family.other_predictors:
        for name, far in family.vanishing.items():
            own = values[family.predictor_names.index(name)]
            own[own == far] *= np.inf
        return pd.DataFrame(values.T, index, pd.Index(family.predictor_names), copy=False)
    if kind == "link":
        others = [response.levels[position] for position in response.model_order[1:]]
        columns = family.intercept_names(response.model_levels) if family.ordinal else others
        return pd.DataFrame(values.T, index, pd.Index(columns), copy=False)
    if response.reference:
        values = values[np.argsort(response.model_order)]
    if kind == "class":
        codes = np.where(np.isnan(values).any(axis=0), -1, values.argmax(axis=0))
        classes = pd.Categorical.from_codes(codes, pd.Index(response.levels), ordered=family.ordinal)
        return pd.Series(classes, index, name=response.name)
    if kind == "cumulative":
        values = np.minimum(values.cumsum(axis=0), 1)
    return pd.DataFrame(values.T, index, pd.Index(response.levels), copy=False)
