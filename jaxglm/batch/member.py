"""One member of a batch as a single model: the exact answer for those that the driver leaves."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxglm.core.families import Family
from jaxglm.design.column import positions_among
from jaxglm.design.design import Design
from jaxglm.design.response import Outcome, TooFewLevels
from jaxglm.model.model import Model
from jaxglm.model.options import Options


def member_model(
    design: Design, outcome: Outcome, X: Any, family: Family, options: Options, aliased: np.ndarray, reference: Any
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
    model = Model.prepare(design, outcome, X, family, replace(options, reference=reference if has_reference else None))
    withheld = model.basis.undetermined(model.layout, aliased) | (not has_reference)
    return replace(model, withheld=withheld)
