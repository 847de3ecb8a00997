"""Whether one model is a special case of another, judged by the predictors that each can produce."""

import numpy as np

from jaxglm.core.families import Matched
from jaxglm.engine.model import Model
from jaxglm.engine.problem import Problem
from jaxglm.errors import DataError

_ROUNDING = 1e-5


def check_nested(small: Problem, large: Problem) -> bool:
    """Whether they are exactly nested. False is for an ordinal model that a categorical one only resembles."""
    family, other = small.model.form.family, large.model.form.family
    customary = family.ordinal and other.slopes_per_level
    if is_limit := family in other.special_cases:
        (lacking,) = set(other.other_predictors) - set(family.other_predictors)
        if any(regressor.part == lacking for regressor in large.model.design.regressors):
            raise DataError(
                f"The terms of {lacking} mean nothing in the smaller model, so this likelihood ratio has no known "
                "distribution. Put the model without those terms between the two."
            )
    if family != other and not customary and not is_limit:
        raise DataError(f"The models are not nested: one is {family} and the next {other}. Compare their aic.")
    _check_same_rows(small, large, in_order=family.ordinal and not customary)
    if small.model.n_params > large.model.n_params:
        raise DataError("Give the models in order, from the fewest parameters to the most.")
    inner, outer, offsets = _predictor_spaces(small, large)
    wanted = np.column_stack([inner, offsets])
    missed = wanted - outer @ np.linalg.lstsq(outer, wanted)[0]
    if (np.linalg.norm(missed, axis=0) > _ROUNDING * np.linalg.norm(wanted, axis=0) + 1e-9).any():
        raise DataError(
            "The models are not nested: the smaller has a term, an offset or an option that the larger cannot "
            "reproduce. Compare their aic."
        )
    return not customary or family.canonical


def _check_same_rows(small: Problem, large: Problem, in_order: bool) -> None:
    def described(problem: Problem) -> list[np.ndarray]:
        rows, response, frame = problem.data.used_rows, problem.model.response, problem.frame
        y = problem.data.y[rows]
        y = np.array(response.model_levels)[y] if response.levels else y
        return [
            np.asarray(frame.table.index)[frame.table_rows()[rows]],
            problem.frequencies,
            problem.data.weights[rows],
            y,
        ]

    one, other = small.model, large.model
    sets = (np.asarray(problem.data.rows.clusters)[problem.data.used_rows] for problem in (small, large))
    if isinstance(one.form.family, Matched) and not np.array_equal(next(sets), next(sets)):
        raise DataError("The models are not on the same rows, in the same matched sets.")
    if one.nobs != other.nobs:
        raise DataError(
            f"The models are not on the same rows: they have {one.nobs:,.10g} and {other.nobs:,.10g} observations. "
            "Drop the rows with missing values before fitting either."
        )
    if not all(map(np.array_equal, described(small), described(large))) or (
        (in_order or one.form.family.fixed_levels) and one.response.model_levels != other.response.model_levels
    ):
        raise DataError("The models are not on the same rows, in the same order, with the same response and weights.")


def _predictor_spaces(small: Problem, large: Problem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What each parameter of each model adds to the predictors, and what the difference in the offsets does.

    All of that is linear in a row, so a few stand-in rows with the same cross-products serve for all of them.
    """
    both = small.data, large.data
    columns = [data.matrix.take(data.used_rows) for data in both]
    first, second = (0 if data.rows.offset is None else data.rows.offset[data.used_rows] for data in both)
    ones = np.ones(columns[0].shape[1])
    joint = np.vstack([ones, ones * (first - second), *columns])
    lengths = np.linalg.norm(joint, axis=1).clip(1e-100)
    values, vectors = np.linalg.eigh(joint @ joint.T / np.outer(lengths, lengths))
    stand_in = lengths[:, None] * vectors * np.sqrt(np.where(values > 1e-13, values, 0))
    constant, offset, (inner, outer) = stand_in[0], stand_in[1], np.split(stand_in[2:], [len(columns[0])])
    size = large.model.form.n_intercepts + 1
    reached = np.arange(size) < (size - 1 if small.model.form.family.ordinal else 1)
    inner, outer = _space(small.model, constant, inner), _space(large.model, constant, outer)
    if len(inner) < len(outer):  # the larger family has one more predictor
        names, own = (problem.model.form.family.other_predictors for problem in (large, small))
        place = 1 + next(place for place, name in enumerate(names) if name not in own)
        inner = np.insert(inner, [place * len(constant)] * len(constant), 0, axis=0)
    return inner, outer, np.outer(reached, offset).ravel()


def _space(model: Model, constant: np.ndarray, X: np.ndarray) -> np.ndarray:
    """What each free parameter, in a column, adds to each predictor and to the scale in each row."""
    form, spec = model.form, model.spec
    loadings = np.eye(form.n_intercepts + 1)[:, : form.n_intercepts + form.scaled]
    space = np.stack([form.pullback(np.outer(loading, np.ones(len(constant))), X).T for loading in loadings])
    space[..., : form.n_intercepts] *= constant[:, None]
    space = space.reshape(-1, len(spec.free))
    return (space if spec.constraints is None else space @ np.asarray(spec.constraints.matrix))[:, spec.free]
