"""`fit` and `fit_arrays`."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from formulaic.utils.context import capture_context

from jaxglm.core.families import Family
from jaxglm.design.design import Design
from jaxglm.design.partitions import is_partitioned
from jaxglm.design.reading import from_arrays, from_formula
from jaxglm.design.response import Outcome
from jaxglm.design.table import Table
from jaxglm.errors import listing, warn
from jaxglm.model.estimate import estimate
from jaxglm.model.model import Model
from jaxglm.model.options import FitKeywords, Options
from jaxglm.model.partitioned import fit_partitioned
from jaxglm.model.result import Fit
from jaxglm.runtime.threads import serial_blas


def fit(formula: str, data: Any, family: str | Family, **options: Unpack[FitKeywords]) -> Fit:
    """Fit a model to a table by maximum likelihood.

    Args:
        formula: Such as `"y ~ x + group * log(dose)"`, or `"low + mid + high ~ x"` for a table of counts.
            It is evaluated as Python code, and may use the caller's variables.
        data: A pandas, polars or Arrow table, or a Dask DataFrame.
        family: A family such as `Cumulative("probit")`, or its name.

    Keyword Args:
        weights: Frequency weights, as a column name or values.
        sampling_weights: Survey weights. The covariance is then the sandwich.
        offset: Added to x'b, as a column name or values.
        levels: The response's levels, lowest first. For `Bernoulli`, the event is the second.
        reference: The reference level of `Categorical`; by default the first.
        nonparallel: For an ordinal family, the terms with a slope at each split: `True` for all, or a list.
            `{term: scores}` gives the slope `b + trend * score` at each split.
        thresholds: `"flexible"` (the default), `"equidistant"` or `"symmetric"`.
        scale: For an ordinal family, a formula such as `"~ group"` for the log of the latent scale.
        formulas: For a `Custom` family, a right side for each predictor after the first, by name.
        penalty: `Firth()` or `ElasticNet(alpha, l1_ratio)`.
        cov: `"observed"` (the default), `"expected"` or `"sandwich"`.
        cluster: A column name or values, for the clustered sandwich.
        solver: `"newton"`, `"lbfgs"` or an Optax optimiser. The default is Newton up to 5,000 parameters.
        missing: `"drop"` (the default) or `"raise"`.
        start: Starting coefficients, in order or by name.
        max_iter: The most steps.
        tol: Stop after a step of at most this many standard errors.
        dtype: `"float64"` (the default) or `"float32"`.
        devices: `"cpu"`, `"gpu"`, or JAX devices; by default all local GPUs, or else the CPU.

    Raises:
        DataError: The input cannot be used; the message names the cause.
        ConvergenceError: The maximum was not reached.

    >>> import jaxglm as jg
    >>> jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative").coef.round(4).to_dict()
    {'Well|Mild': -0.2819, 'Mild|Moderate': 1.2128, 'Moderate|Impaired': 2.2094, 'ses': -1.1112, 'life': 0.3189}
    """
    chosen = Options.read(family, options)
    scope = capture_context(1) or {}
    if is_partitioned(data):
        result = fit_partitioned(formula, data, scope, chosen)
        warn_of_status(result)
        return result
    request = replace(chosen.request, may_code=chosen.solver in (None, "newton"))
    return fitted(*from_formula(formula, Table(data), scope, request), chosen)


def fit_arrays(X: Any, y: Any, family: str | Family, *, intercept: bool = True, **options: Unpack[FitKeywords]) -> Fit:
    """Fit a model to arrays. The options are those of `fit`, with values in place of column names.

    Args:
        X: Shape (rows, columns), without a constant column. Its columns are named `x0`, `x1`, ...
            A JAX array on a GPU stays there.
        y: A value for each row, or a table of counts with a column for each level.
        family: A family, or its name.
        intercept: Whether to fit one. The ordinal families always have thresholds.
    """
    chosen = Options.read(family, options)
    return fitted(*from_arrays(X, y, intercept, chosen.request), chosen)


@serial_blas
def fitted(design: Design, outcome: Outcome, X: Any, options: Options) -> Fit:
    model = Model.prepare(design, outcome, X, options)
    model.warn_of_data()
    result = Fit(model, estimate(model.problem, options, model.starting_point(options)))
    warn_of_status(result)
    return result


def warn_of_status(fit: Fit) -> None:
    if fit._estimate.limit is not None:
        diverging = [name for name in fit.coef.index[~np.isfinite(fit.coef)] if name not in fit.aliased]
        penalty = "an ElasticNet" if fit._model.layout.may_cross else "Firth()"
        warn(
            f"Separation: the likelihood has no maximum in {listing(diverging)}, because some rows can be predicted "
            "perfectly. They are reported as infinite, or NaN where even the sign is open; everything else takes its "
            f"limit. Merge sparse levels, drop those terms, or use {penalty} penalty for finite estimates."
        )
    if fit._n_crossing:
        warn(
            f"Crossing: in {fit._n_crossing:,} of the fitted rows the cumulative curves cross, so the model gives "
            "some level a negative probability, and predictions there are NaN. Make fewer terms nonparallel, use "
            "scale, or use AdjacentCategory or ContinuationRatio, which cannot cross."
        )
