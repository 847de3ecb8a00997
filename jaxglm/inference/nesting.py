"""Whether one model is a special case of another, judged by the predictors that each can produce."""

import numpy as np

from jaxglm.errors import DataError
from jaxglm.model.model import Model

_ROUNDING = 1e-5


def check_nested(small: Model, large: Model) -> bool:
    """Whether they are exactly nested. False is for an ordinal model that a categorical one only resembles."""
    family, other = small.layout.family, large.layout.family
    customary = family.ordinal and other.slopes_per_level
    if family != other and not customary:
        raise DataError(f"The models are not nested: one is {family} and the next {other}. Compare their aic.")
    _check_same_rows(small, large, in_order=family.ordinal and not customary)
    if small.problem.free.sum() > large.problem.free.sum():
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


def _check_same_rows(small: Model, large: Model, in_order: bool) -> None:
    def described(model: Model) -> list[np.ndarray]:
        rows, response = model.problem.used_rows, model.response
        y = model.problem.y[rows]
        y = np.array(response.model_levels)[y] if response.levels else y
        return [np.asarray(model.design.table.index)[model.design.table_rows()[rows]], model.frequencies, y]

    if small.nobs != large.nobs:
        raise DataError(
            f"The models are not on the same rows: they have {small.nobs:,.10g} and {large.nobs:,.10g} observations. "
            "Drop the rows with missing values before fitting either."
        )
    if not all(map(np.array_equal, described(small), described(large))) or (
        (in_order or small.layout.family.fixed_levels) and small.response.model_levels != large.response.model_levels
    ):
        raise DataError("The models are not on the same rows, in the same order, with the same response and weights.")


def _predictor_spaces(small: Model, large: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What each parameter of each model adds to the predictors, and what the difference in the offsets does.

    All of that is linear in a row, so a few stand-in rows with the same cross-products serve for all of them.
    """
    columns = [model.problem.matrix.take(model.problem.used_rows) for model in (small, large)]
    first, second = (
        0 if model.problem.offset is None else model.problem.offset[model.problem.used_rows] for model in (small, large)
    )
    ones = np.ones(columns[0].shape[1])
    joint = np.vstack([ones, ones * (first - second), *columns])
    lengths = np.linalg.norm(joint, axis=1).clip(1e-100)
    values, vectors = np.linalg.eigh(joint @ joint.T / np.outer(lengths, lengths))
    stand_in = lengths[:, None] * vectors * np.sqrt(np.where(values > 1e-13, values, 0))
    constant, offset, (inner, outer) = stand_in[0], stand_in[1], np.split(stand_in[2:], [len(columns[0])])
    size = small.layout.n_intercepts + 1
    reached = np.arange(size) < (size - 1 if small.layout.family.ordinal else 1)
    return _space(small, constant, inner), _space(large, constant, outer), np.outer(reached, offset).ravel()


def _space(model: Model, constant: np.ndarray, X: np.ndarray) -> np.ndarray:
    """(predictors and a scale, times rows; free parameters)."""
    layout, problem = model.layout, model.problem
    loadings = np.eye(layout.n_intercepts + 1)[:, : layout.n_intercepts + layout.scaled]
    space = np.stack([layout.carry(np.outer(loading, np.ones(len(constant))), X).T for loading in loadings])
    space[..., : layout.n_intercepts] *= constant[:, None]
    space = space.reshape(-1, len(problem.free))
    return (space if problem.ties is None else space @ problem.ties.matrix)[:, problem.free]
