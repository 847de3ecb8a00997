"""`fit` and `fit_arrays`."""

from typing import Any, Unpack

import numpy as np
from formulaic.utils.context import capture_context

from jaxglm.core.families import Family, as_family
from jaxglm.design.design import Design, from_arrays, from_formula
from jaxglm.design.response import Outcome
from jaxglm.design.table import Table
from jaxglm.errors import listing, warn
from jaxglm.model.estimate import estimate
from jaxglm.model.model import Model
from jaxglm.model.options import FitKeywords, Options
from jaxglm.model.result import Fit
from jaxglm.runtime.threads import serial_blas


def fit(formula: str, data: Any, family: str | Family, **options: Unpack[FitKeywords]) -> Fit:
    """Fit a model to a table by maximum likelihood.

    Args:
        formula: Such as `"y ~ x + group * log(dose)"`, or `"low + mid + high ~ x"` for a table of counts.
            It is evaluated as Python code, and may use the caller's variables.
        data: A pandas, polars or Arrow table.
        family: A family such as `Cumulative("probit")`, or its name.

    Keyword Args:
        weights: Frequency weights, as a column name or values.
        offset: Added to x'b, as a column name or values.
        levels: The response's levels, lowest first. For `Bernoulli`, the event is the second.
        reference: The reference level of `Categorical`; by default the first.
        missing: `"drop"` (the default) or `"raise"`.
        start: Starting coefficients, in order or by name.
        max_iter: The most Newton steps.
        tol: Stop after a step of at most this many standard errors.
        dtype: `"float64"` (the default) or `"float32"`.
        devices: `"cpu"`, `"gpu"`, or JAX devices; by default JAX's default device.

    Raises:
        DataError: The input cannot be used; the message names the cause.
        ConvergenceError: The maximum was not reached.

    >>> import jaxglm as jg
    >>> jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative").coef.round(4).to_dict()
    {'Well|Mild': -0.2819, 'Mild|Moderate': 1.2128, 'Moderate|Impaired': 2.2094, 'ses': -1.1112, 'life': 0.3189}
    """
    family = as_family(family)
    chosen = Options.read(options, family)
    return _fitted(
        *from_formula(formula, Table(data), capture_context(1) or {}, family, chosen.for_rows), family, chosen
    )


def fit_arrays(X: Any, y: Any, family: str | Family, *, intercept: bool = True, **options: Unpack[FitKeywords]) -> Fit:
    """Fit a model to arrays. The options are those of `fit`, with values in place of column names.

    Args:
        X: Shape (rows, columns), without a constant column. Its columns are named `x0`, `x1`, ...
            A JAX array on a GPU stays there.
        y: A value for each row, or a table of counts with a column for each level.
        family: A family, or its name.
        intercept: Whether to fit one. The ordinal families always have thresholds.
    """
    family = as_family(family)
    chosen = Options.read(options, family)
    return _fitted(*from_arrays(X, y, intercept, family, chosen.for_rows), family, chosen)


@serial_blas
def _fitted(design: Design, outcome: Outcome, X: Any, family: Family, options: Options) -> Fit:
    model = Model.prepare(design, outcome, X, family, options)
    model.warn_of_data()
    result = Fit(model, estimate(model.problem, model.starting_point(options), options.tol, options.max_iter))
    if result.status == "separation":
        diverging = [name for name in result.coef.index[~np.isfinite(result.coef)] if name not in model.aliased]
        warn(
            f"Separation: the likelihood has no maximum in {listing(diverging)}, because some rows can be predicted "
            "perfectly. They are reported as infinite, or NaN where even the sign is open; everything else takes its "
            "limit. Merge sparse levels or drop those terms. A Firth() penalty would give finite estimates, "
            "but this version does not have it."
        )
    return result
