"""One member of a batch as a single model: the exact answer for those that the driver leaves."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxglm.design.column import positions_among
from jaxglm.design.design import Design
from jaxglm.design.response import Outcome, TooFewLevels
from jaxglm.model.model import Model
from jaxglm.model.options import Options
from jaxglm.model.structure import kinds_of


def member_model(
    design: Design, outcome: Outcome, X: Any, options: Options, aliased: np.ndarray, reference: Any
) -> Model:
    """`aliased` and `reference` are those of the shared design, which fixes what each coefficient means.

    Raises `TooFewLevels` where the member's rows allow no model.
    """
    used = design.selection.used()
    if not used.any():
        raise TooFewLevels("It has no complete row of positive weight.")
    has_reference = True
    if reference is not None:
        has_reference = bool((outcome.codes[used] == positions_among([reference], outcome.labels)[0]).any())
    model = Model.prepare(design, outcome, X, replace(options, reference=reference if has_reference else None))
    return replace(model, withheld=_withheld(model, aliased) | (not has_reference))


def _withheld(model: Model, aliased: np.ndarray) -> np.ndarray:
    layout, design, response = model.layout, model.design, model.response
    related, with_constant = model.basis.undetermined(aliased)
    in_scale = np.array([design.is_scale(regressor.part) for regressor in design.regressors], bool)
    # A scale that does not vary in these rows stretches the whole location by an unknown factor.
    withheld = layout.per_parameter(with_constant.any(), related | (~in_scale & (with_constant & in_scale).any()))
    thresholds = model.options.thresholds
    if response.left_out and thresholds != "flexible":
        # These coefficients count from the first split, or from the middle one.
        shifted = np.arange(layout.slopes_per_column + layout.n_intercepts) < (
            bool(response.first) if thresholds == "equidistant" else np.inf
        )
        per_split = np.array([kind.per_split and not kind.scores for kind in kinds_of(design, model.options)], bool)
        withheld |= layout.join(
            shifted[: layout.n_intercepts], np.outer(per_split, shifted[: layout.slopes_per_column])
        )
    return withheld
