"""One member of a batch as a single problem, for those that the driver leaves."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from jaxglm.engine.model import Model
from jaxglm.engine.options import Options
from jaxglm.engine.problem import Problem
from jaxglm.errors import TooFewLevels
from jaxglm.formula.column import positions_among
from jaxglm.formula.design import MAIN
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.response import Outcome


def member_problem(
    frame: ModelFrame, outcome: Outcome, X: np.ndarray, options: Options, aliased: np.ndarray, reference: Hashable
) -> Problem:
    """`aliased` and `reference` are those of the shared design, which fixes what each coefficient means.

    Raises `TooFewLevels` where the member's rows allow no model.
    """
    used = frame.selection.used()
    if not used.any():
        raise TooFewLevels("It has no complete row of positive weight.")
    has_reference = True
    if reference is not None:
        has_reference = bool((outcome.codes[used] == positions_among([reference], outcome.labels)[0]).any())
    problem = Problem.prepare(frame, outcome, X, replace(options, reference=reference if has_reference else None))
    not_estimable = _not_estimable(problem.model, aliased) | (not has_reference)
    return (
        replace(problem, model=replace(problem.model, not_estimable=not_estimable)) if not_estimable.any() else problem
    )


def _not_estimable(model: Model, aliased: np.ndarray) -> np.ndarray:
    form, design, response = model.form, model.design, model.response
    related, with_constant = model.aliasing.undetermined(aliased)
    in_scale = np.array([design.is_scale(regressor.part) for regressor in design.regressors], bool)
    # A scale that does not vary in these rows stretches the whole location by an unknown factor.
    not_estimable = form.per_parameter(
        bool(with_constant.any()), related | (~in_scale & (with_constant & in_scale).any())
    )
    if form.family.numeric:  # each further predictor has an intercept of its own
        parts = np.array([regressor.part for regressor in design.regressors], str)
        own = [with_constant[parts == part].any() for part in (MAIN, *form.family.other_predictors)]
        not_estimable[: form.n_intercepts] = own
    thresholds = model.options.thresholds
    if response.left_out and thresholds != "flexible":
        # These coefficients count from the first split, or from the middle one.
        shifted = np.arange(form.slopes_per_column + form.n_intercepts) < (
            bool(response.first) if thresholds == "equidistant" else np.inf
        )
        per_split = np.array([role.per_split and not role.scores for role in model.structure.roles], bool)
        not_estimable |= form.join(shifted[: form.n_intercepts], np.outer(per_split, shifted[: form.slopes_per_column]))
    return not_estimable
