"""The functions that fit models, and `load`. Each reads its input and hands it to one of the engine's drivers."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Unpack

from formulaic.utils.context import capture_context

from jaxglm.core.families import Family, Matched
from jaxglm.engine.batch.dask import fit_groups_on_dask
from jaxglm.engine.batch.groups import fit_groups_in_memory
from jaxglm.engine.batch.outcomes import fit_each_outcome
from jaxglm.engine.batch.stacked import fit_each_data_set
from jaxglm.engine.dask import fit_on_dask
from jaxglm.engine.fitted import FittedModel, fit_in_memory, fit_problem
from jaxglm.engine.options import FitKeywords, Options
from jaxglm.engine.resident import resident_problem
from jaxglm.errors import DataError
from jaxglm.formula.arrays import snapshot, unmasked
from jaxglm.formula.outcomes import Sliced
from jaxglm.formula.partitions import is_partitioned
from jaxglm.formula.reading import from_arrays, from_formula
from jaxglm.formula.table import Table
from jaxglm.results.fit import Fit
from jaxglm.results.fits import Fits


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
        precision_weights: R's prior weights, for a family with a dispersion. Each divides its row's variance.
        offset: Added to x'b, as a column name or values.
        exposure: Under a log link, such as the time at risk. Its log is the offset.
        dispersion: `"pearson"` gives `Poisson` or `Bernoulli` quasi-likelihood errors, with t and F tests.
        levels: The response's levels, lowest first. For `Bernoulli`, the event is the second.
        reference: The reference level of `Categorical`; by default the first.
        nonparallel: For an ordinal family, the terms with a slope at each split: `True` for all, or a list.
            `{term: scores}` gives the slope `b + trend * score` at each split.
        thresholds: `"flexible"` (the default), `"equidistant"` or `"symmetric"`.
        scale: For an ordinal family, a formula such as `"~ group"` for the log of the latent scale.
        formulas: A right side for each further predictor by its name, such as `{"size": "~ group"}`.
        penalty: `Firth()` or `ElasticNet(alpha, l1_ratio)`.
        cov: `"observed"` (the default), `"expected"` or `"sandwich"`.
        cluster: A column name or values, for the clustered sandwich.
        matched: A column name or values that label matched sets, for conditional logistic regression.
        solver: `"newton"`, `"lbfgs"` or an Optax optimiser. The default is Newton up to 5,000 parameters.
        missing: `"drop"` (the default) or `"raise"`.
        start: Starting coefficients, in order or by name.
        max_iter: The most steps.
        tol: Stop after a step of at most this many standard errors.
        dtype: `"float64"` (the default) or `"float32"`.
        devices: `"cpu"`, `"gpu"`, or JAX devices; by default all local GPUs, or else the CPU.

    Returns:
        The fitted model.

    Raises:
        DataError: The input cannot be used; the message names the cause.
        ConvergenceError: The maximum was not reached.

    >>> import jaxglm as jg
    >>> jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative").coef.round(4).to_dict()
    {'Well|Mild': -0.2819, 'Mild|Moderate': 1.2128, 'Moderate|Impaired': 2.2094, 'ses': -1.1112, 'life': 0.3189}
    """
    chosen, scope = Options.of_fit(family, options), capture_context(1) or {}
    is_matched = isinstance(chosen.family, Matched)
    if is_partitioned(data):
        if is_matched:
            raise DataError("matched needs a table in memory, as a set may span the partitions of a Dask DataFrame.")
        return Fit(fit_on_dask(formula, data, scope, chosen))
    request = replace(chosen.request, may_code=chosen.solver in (None, "newton") and not is_matched)
    return Fit(fit_in_memory(*from_formula(formula, Table(data), scope, request), chosen))


def fit_arrays(X: Any, y: Any, family: str | Family, *, intercept: bool = True, **options: Unpack[FitKeywords]) -> Fit:
    """Fit a model to arrays. The options are those of `fit`, with values in place of column names.

    Args:
        X: Shape (rows, columns), without a constant column. Its columns are named `x0`, `x1`, ...
            A JAX array on a GPU stays there.
        y: A value for each row, or a table of counts with a column for each level.
        family: A family, or its name.
        intercept: Whether to fit one. The ordinal families always have thresholds.

    Returns:
        The fitted model.

    >>> import jaxglm as jg
    >>> jg.fit_arrays([[0], [1], [2], [3]], [1, 2, 4, 8], "poisson").coef.round(4).abs().to_dict()
    {'Intercept': 0.0, 'x0': 0.6931}
    """
    chosen = Options.of_fit(family, options)
    if problem := resident_problem(X, y, intercept, chosen):
        return Fit(fit_problem(problem, chosen))
    return Fit(fit_in_memory(*from_arrays(X, y, intercept, chosen.request), chosen))


def fit_groups(
    formula: str, data: Any, family: str | Family, by: Any, *, progress: bool = True, **options: Unpack[FitKeywords]
) -> Fits:
    """Fit the same model to each group of rows. The options are those of `fit`, except `start`.

    The design is built once, from all rows, so factors, splines and `scale()` mean the same in every group.

    Args:
        formula: As for `fit`.
        data: As for `fit`. A Dask DataFrame is shuffled by `by`, and each of its partitions then fits its own groups.
        family: A family, or its name.
        by: A column name, a list of them, or a value for each row. Rows where it is missing are dropped.
        progress: Whether long work shows a bar.

    Returns:
        The fits, with a row for each group.

    >>> import jaxglm as jg
    >>> fits = jg.fit_groups("admitted ~ sex", jg.datasets.admissions(), "bernoulli", by="department", weights="count")
    >>> fits.coef["sex[T.Female]"].round(2).to_dict()
    {'A': 1.05, 'B': 0.22, 'C': -0.12, 'D': 0.08, 'E': -0.2, 'F': 0.19}
    """
    chosen, scope = Options.of_batch(family, options), capture_context(1) or {}
    if is_partitioned(data):
        chosen.check_batchable("fit_groups on Dask")
        return Fits(fit_groups_on_dask(formula, data, scope, chosen, by))
    return Fits(fit_groups_in_memory(formula, Table(data), scope, chosen, by, progress))


def fit_outcomes(
    formula: str,
    data: Any,
    family: str | Family,
    outcomes: Sequence[Hashable] | Sliced,
    *,
    progress: bool = True,
    **options: Unpack[FitKeywords],
) -> Fits:
    """Fit each of many responses on one design. The options are those of `fit`, except `start`.

    Each response keeps its own missing rows and its own levels.

    Args:
        formula: A right side, such as `"~ age + sex"`.
        data: A pandas, polars or Arrow table.
        family: A family, or its name.
        outcomes: The names of the response columns. Or an array with a row for each row of `data` and a column for
            each outcome: dense, SciPy sparse, or anything with `shape` and column slices, such as Zarr or HDF5. It
            is read a few columns at a time, and the keys are the columns' positions.
        progress: Whether long work shows a bar.

    Returns:
        The fits, with a row for each outcome and a column for every coefficient that any of them has.

    >>> import jaxglm as jg
    >>> jg.fit_outcomes("~ ses", jg.datasets.mental(), "poisson", ["life"]).status.to_dict()
    {'life': 'ok'}
    """
    chosen, scope = Options.of_batch(family, options), capture_context(1) or {}
    return Fits(fit_each_outcome(formula, Table(data), scope, chosen, outcomes, progress))


def fit_stacked(
    X: Any,
    y: Any,
    family: str | Family,
    *,
    intercept: bool = True,
    progress: bool = True,
    **options: Unpack[FitKeywords],
) -> Fits:
    """Fit the same model to each of a stack of data sets. The options are those of `fit_arrays`, except `start`.

    Args:
        X: Shape (members, rows, columns). It is copied, unless it is memory-mapped or read-only.
        y: Shape (members, rows). So have the options with a value for each row, or else shape (rows,).
        family: A family, or its name.
        intercept: Whether to fit one. The ordinal families always have thresholds.
        progress: Whether long work shows a bar.

    Returns:
        The fits, with a row for each data set.

    >>> import jaxglm as jg
    >>> jg.fit_stacked([[[0], [1], [2]]] * 2, [[1, 2, 4], [1, 3, 9]], "poisson").coef["x0"].round(4).tolist()
    [0.6931, 1.0986]
    """
    chosen = Options.of_batch(family, {name: snapshot(value) for name, value in options.items()})
    chosen.check_batchable("fit_stacked")
    return Fits(fit_each_data_set(unmasked(snapshot(X)), unmasked(snapshot(y)), chosen, intercept, progress))


def load(path: str | PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code from the file is run, then or in predicting.

    Args:
        path: The file.

    Returns:
        The `Fit` or `Fits`. It describes itself and predicts as the original did. Tools that need the fitted rows
        refuse it.

    Raises:
        DataError: The file is damaged, is from a later version, or holds an expression that is not allowed.
    """
    from jaxglm.io import files

    loaded = files.load(path)
    return Fit(loaded) if isinstance(loaded, FittedModel) else Fits(loaded)
