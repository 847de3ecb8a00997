"""The likelihood of a model of arrays, its derivatives, its maximum and draws from it.

Each function reads its options in Python, and then runs one compiled program, even where the caller uses no `jit`.
"""

from collections.abc import Callable
from functools import partial
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxglm.core.array_model import ArrayModel, checked_rows, structure_of
from jaxglm.core.backend import Array, full_precision
from jaxglm.core.families import Family, NumericFamily
from jaxglm.core.form import ModelForm
from jaxglm.core.model_options import ArrayKeywords, ModelOptions
from jaxglm.core.rows import Rows
from jaxglm.core.sharding import on_any_mesh
from jaxglm.core.solution import Solution
from jaxglm.core.traced_fit import objective_on, penalised_hessian, penalised_score, traced_fit
from jaxglm.errors import DataError

#: What to compute from a model, its coefficients in their places, its rows, and any further arrays.
Quantity = Callable[..., Array]


@on_any_mesh()
def fit(
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family,
    n_levels: int | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    *,
    start: ArrayLike | None = None,
    **options: Unpack[ArrayKeywords],
) -> Solution:
    """Maximise `loglik`, in the dtype of `X`. It works under `jit`, `vmap` and `grad`.

    The result is differentiable in `X`, `weights`, `offset`, a numeric `y`, an elastic net's `alpha`, and any traced
    value that a `Custom` family or a `Link` closes over. The score stays zero as any such input t moves, so
    `d params / dt = -inverse(hessian) @ d score / dt`. A fit that failed has a derivative of zero.

    Args:
        X: The predictors, as (rows, columns), without a constant column. The options call them `x0`, `x1`, ...
        y: Level codes from 0, or a numeric response.
        family: A family such as `Cumulative("probit")`, or its name.
        n_levels: The number of levels. It defaults to the largest code plus one, unless `y` is traced.
        weights: A frequency weight for each row.
        offset: Added to each row's x'b.
        start: Starting coefficients, ordered as `Fit.coef`.
        **options: `nonparallel`, `thresholds`, `scale`, `formulas`, `intercept` and `penalty`, as in `fit_arrays`.

    Returns:
        A `Solution` whose `params` are ordered as `Fit.coef`, and whose `loglik` leaves out any penalty. Unless its
            `status` is 0, its `params`, `cov` and `loglik` are NaN. Under `ElasticNet`, `cov` is always NaN.

    Examples:
        >>> import math
        >>> import jaxglm as jg
        >>> X, y = [[0.0], [0.0], [1.0], [1.0]], [0, 1, 0, 1]
        >>> found = jg.core.fit(X, y, "bernoulli", n_levels=2, weights=[30, 10, 20, 20])
        >>> print(found.status, f"odds ratio {math.exp(found.params[1]):.2f}")
        0 odds ratio 3.00
    """
    chosen = ModelOptions.read(family, options, offset is not None)
    if n_levels is None and chosen.family.fixed_levels is None and not chosen.family.numeric:
        try:
            n_levels = int(y.max() if isinstance(y, jax.Array) else np.max(y)) + 1
        except jax.errors.ConcretizationTypeError:
            raise DataError("Pass n_levels: under jit or vmap it cannot be read from y.") from None
    X, start = jnp.asarray(X), _array(start)
    model = ArrayModel.of(chosen, 2 if n_levels is None else n_levels, X, {"start": start})
    return _fit(model, start, X, *map(_array, (y, weights, offset)))


@on_any_mesh()
def loglik(
    params: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family,
    n_levels: int | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    **options: Unpack[ArrayKeywords],
) -> jax.Array:
    """The log-likelihood: the sum over the rows of `weight * log P(y given x)`.

    `Gaussian` gives minus half the sum of squares. With a `penalty` this is the function that `fit` maximises:
    `Firth` adds half the log determinant of the expected information, and `ElasticNet` takes away its penalty times
    the total weight.

    Args:
        params: The coefficients, ordered as `Fit.coef`.
        X: The predictors, as (rows, columns), without a constant column. The options call them `x0`, `x1`, ...
        y: Level codes from 0, or a numeric response.
        family: A family such as `Cumulative("probit")`, or its name.
        n_levels: The number of levels. Pass it, so that `params` of the wrong length are refused. A model without
            options can do without, and then has as many levels as `params` implies.
        weights: A frequency weight for each row.
        offset: Added to each row's x'b.
        **options: `nonparallel`, `thresholds`, `scale`, `formulas`, `intercept` and `penalty`, as in `fit_arrays`.

    Returns:
        One number. It is NaN if a code is out of range or a weight is negative.

    Examples:
        >>> import jaxglm as jg
        >>> params, X, y = [-1.0, 1.0, 0.5], [[0.0], [2.0]], [0, 2]  # two thresholds and a slope
        >>> print(f"{jg.core.loglik(params, X, y, 'cumulative', n_levels=3):.4f}")
        -2.0064
    """
    return _at(_loglik, family, n_levels, options, params, X, y, weights, offset)


@on_any_mesh(per_row=True)
def loglik_rows(
    params: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family,
    n_levels: int | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    **options: Unpack[ArrayKeywords],
) -> jax.Array:
    """Each row's share of `loglik`: `weight * log P(y given x)`.

    Args:
        params: The coefficients. This and the other arguments are those of `loglik`.
        **options: Those of `loglik`, but for `penalty`, which belongs to no row.

    Returns:
        A value for each row.

    Examples:
        >>> import jaxglm as jg
        >>> rows = jg.core.loglik_rows([-1.0, 1.0, 0.5], [[0.0], [2.0]], [0, 2], "cumulative", n_levels=3)
        >>> [round(value, 4) for value in rows.tolist()]
        [-1.3133, -0.6931]
    """
    if options.get("penalty") is not None:
        raise DataError("loglik_rows takes no penalty, which belongs to no row. Leave it out, or use loglik.")
    return _at(_loglik_rows, family, n_levels, options, params, X, y, weights, offset)


@on_any_mesh()
def score(
    params: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family,
    n_levels: int | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    **options: Unpack[ArrayKeywords],
) -> jax.Array:
    """The gradient `d loglik / d params`. The lasso adds nothing to it for a coefficient that is exactly zero.

    Args:
        params: The coefficients. This and the other arguments are those of `loglik`.
        **options: Those of `loglik`.

    Returns:
        A value for each coefficient.

    Examples:
        >>> import jaxglm as jg
        >>> jg.core.score([0.0, 0.0], [[1.0], [3.0]], [0, 1], "bernoulli", n_levels=2).tolist()
        [0.0, 1.0]
    """
    return _at(_score, family, n_levels, options, params, X, y, weights, offset)


@on_any_mesh()
def hessian(
    params: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family,
    n_levels: int | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    **options: Unpack[ArrayKeywords],
) -> jax.Array:
    """The second derivatives `d score / d params`. Without a penalty, that is minus the observed information.

    It is exact, and much cheaper than `jax.hessian` of `loglik`.

    Args:
        params: The coefficients. This and the other arguments are those of `loglik`.
        **options: Those of `loglik`.

    Returns:
        A symmetric matrix with a row and a column for each coefficient.

    Examples:
        >>> import jaxglm as jg
        >>> jg.core.hessian([0.0, 0.0], [[1.0], [3.0]], [0, 1], "bernoulli", n_levels=2).tolist()
        [[-0.5, -1.0], [-1.0, -2.5]]
    """
    return _at(_hessian, family, n_levels, options, params, X, y, weights, offset)


@on_any_mesh(per_row=True)
def probs(
    params: ArrayLike,
    X: ArrayLike,
    y: ArrayLike | None,
    family: str | Family,
    n_levels: int | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    **options: Unpack[ArrayKeywords],
) -> jax.Array:
    """The probability `P(Y = j given x)` of every level j in every row.

    Args:
        params: The coefficients. This and the other arguments are those of `loglik`.
        y: Not used, so it may be None. Nor are `weights`.
        **options: Those of `loglik`. A `penalty` changes nothing here.

    Returns:
        An array of (rows, levels), which is NaN in a row whose cumulative curves cross. For a numeric response it
            holds the mean, as (rows, 1).

    Examples:
        >>> import jaxglm as jg
        >>> chances = jg.core.probs([-1.0, 1.0, 0.5], [[0.0]], None, "cumulative", n_levels=3)
        >>> [round(chance, 3) for chance in chances[0].tolist()]
        [0.269, 0.462, 0.269]
    """
    return _at(_probs, family, n_levels, options, params, X, None, None, offset)


@on_any_mesh(per_row=True)
def sample(
    key: ArrayLike,
    params: ArrayLike,
    X: ArrayLike,
    family: str | Family,
    n_levels: int | None = None,
    offset: ArrayLike | None = None,
    *,
    dispersion: ArrayLike | None = None,
    **options: Unpack[ArrayKeywords],
) -> jax.Array:
    """Draw a response for each row from `P(y given x)`.

    Args:
        key: A JAX random key.
        params: The coefficients. This and the other arguments are those of `loglik`.
        dispersion: That of `Gaussian`, `Gamma` or `Tweedie`, which `params` does not hold. By default it is 1.
        **options: Those of `loglik`. A `penalty` changes nothing here.

    Returns:
        Level codes from 0, or a numeric response. A row that has no distribution, as where cumulative curves cross,
            gets the code -1 or NaN, so that a fit to it fails.

    Examples:
        >>> import jax
        >>> import jaxglm as jg
        >>> X = [[-50.0], [0.0], [50.0]]
        >>> jg.core.sample(jax.random.key(0), [-20.0, 20.0, 1.0], X, "cumulative", n_levels=3).tolist()
        [0, 1, 2]
    """
    return _at(_sample, family, n_levels, options, params, X, None, None, offset, key, dispersion)


@on_any_mesh(per_row=True)
def log_prob(eta: ArrayLike, y: ArrayLike, family: str | Family, thresholds: ArrayLike | None = None) -> jax.Array:
    """Each row's `log P(y given eta)`, where `eta` takes the place of x'b. It suits the head of a neural network.

    No probability is clipped, so a rare level keeps its gradient however badly it is predicted.

    Args:
        eta: For an ordinal family, (rows,) or (rows, splits), and the link's argument at split j is
            `thresholds[j] - eta`. For `Categorical`, the log odds against level 0, as (rows, levels - 1). For a
            `Custom` family with several predictors, (rows, predictors). Otherwise (rows,).
        y: Level codes from 0, or a numeric response.
        family: A family such as `Cumulative("probit")`, or its name.
        thresholds: One for each split of an ordinal family; `constrain` keeps them in order. They default to zero
            where `eta` has a column for each split.

    Returns:
        A value for each row. It is NaN for a code out of range. `Gaussian` gives minus half the squared residual.

    Examples:
        >>> import jaxglm as jg
        >>> rows = jg.core.log_prob([0.0, 200.0], [1, 0], "cumulative", thresholds=[-1.0, 1.0])
        >>> [round(value, 3) for value in rows.tolist()]
        [-0.772, -201.0]
    """
    options, eta, thresholds = ModelOptions.read(family, {}), jnp.asarray(eta), _array(thresholds)
    family = options.family
    if thresholds is not None and not family.ordinal:
        raise DataError(f"thresholds is for the ordinal families, not for {family.title}. Add any intercept to eta.")
    if thresholds is None and family.ordinal and eta.ndim == 1:
        raise DataError("Pass thresholds, or give eta a column for each split.")
    if thresholds is not None and thresholds.ndim != 1:
        raise DataError(f"thresholds has shape {thresholds.shape}, but should hold one number for each split.")
    width = eta.shape[1] if eta.ndim == 2 else 1
    n_splits = width if thresholds is None else len(thresholds)
    form = structure_of(options, family.fixed_levels or n_splits + 1, 0)[0].form
    if eta.ndim not in (1, 2) or width not in (form.n_intercepts, 1 if family.ordinal else None):
        raise DataError(f"eta has shape {eta.shape}, but should have shape (rows, {form.n_intercepts}).")
    return _log_prob(form, eta.reshape(len(eta), width), jnp.asarray(y), thresholds)


def _array(values: ArrayLike | None) -> jax.Array | None:
    return None if values is None else jnp.asarray(values)


@jax.jit
@full_precision
def _fit(model: ArrayModel, start: Array | None, X: Array, *per_row: Array | None) -> Solution:
    X = X.astype(jnp.result_type(X, float))
    model = model.in_dtype(X.dtype)
    start = None if start is None else model.placed(start.astype(X.dtype))
    found = traced_fit(model.spec, model.rows(X, *per_row), start)
    return found._replace(params=model.report(found.params), cov=model.report(found.cov))


def _at(
    quantity: Quantity,
    family: str | Family,
    n_levels: int | None,
    keywords: ArrayKeywords,
    params: ArrayLike,
    X: ArrayLike,
    y: ArrayLike | None,
    weights: ArrayLike | None,
    offset: ArrayLike | None,
    *more: ArrayLike | None,
) -> jax.Array:
    options, params, X = ModelOptions.read(family, keywords, offset is not None), jnp.asarray(params), jnp.asarray(X)
    n_levels = _implied_levels(options, params, X) if n_levels is None else n_levels
    model = ArrayModel.of(options, n_levels, X, {"params": params})
    return _compiled_at(quantity, model, params, X, (_array(y), _array(weights), _array(offset)), *map(_array, more))


def _implied_levels(options: ModelOptions, params: Array, X: Array) -> int:
    family, n_columns = options.family, X.shape[-1] if X.ndim else 0
    if family.numeric or family.fixed_levels:
        return family.fixed_levels or 0
    if options.ordinal_options or not options.intercept:
        raise DataError("Pass n_levels: with these options it cannot be read from params.")
    return 1 + (params.size // (n_columns + 1) if family.slopes_per_level else params.size - n_columns)


@partial(jax.jit, static_argnums=0)
@full_precision
def _compiled_at(
    quantity: Quantity, model: ArrayModel, params: Array, X: Array, per_row: tuple[Array | None, ...], *more: Array
) -> Array:
    dtype = jnp.result_type(params, X, float)
    model = model.in_dtype(dtype)
    return quantity(model, model.placed(params.astype(dtype)), model.rows(X.astype(dtype), *per_row), *more)


def _weighted(form: ModelForm, relative: Array, rows: Rows) -> Array:
    """Each row's whole log-likelihood times its weight, from `relative_loglik`."""
    values = relative + form.family.saturated_loglik(rows.y) if form.family.numeric else relative
    return jnp.where((rows.weights == 0) & ~jnp.isfinite(values), 0, rows.weights * values)


def _loglik_rows(model: ArrayModel, params: Array, rows: Rows) -> Array:
    form = model.spec.form
    return _weighted(form, form.relative_loglik(form.row_predictors(model.spec.expand(params), rows), rows.y), rows)


def _loglik(model: ArrayModel, params: Array, rows: Rows) -> Array:
    total, spec = _loglik_rows(model, params, rows).sum(), model.spec
    if not spec.is_penalised:
        return total
    objective = objective_on(spec, rows)
    smooth = objective.penalised(params, objective.derivatives(params)._replace(loglik=total)).loglik
    if spec.shrinkage is None:
        return smooth
    # Unlike that of `abs`, this derivative is zero at zero, as in `score`.
    return smooth - objective.total_weight * (spec.shrinkage.lasso * jnp.sign(params) * params).sum()


def _score(model: ArrayModel, params: Array, rows: Rows) -> Array:
    return model.report(penalised_score(objective_on(model.spec, rows), params))


def _hessian(model: ArrayModel, params: Array, rows: Rows) -> Array:
    return model.report(penalised_hessian(objective_on(model.spec, rows), params))


def _probs(model: ArrayModel, params: Array, rows: Rows) -> Array:
    form = model.spec.form
    return form.fitted(form.linear_predictor(model.spec.expand(params), rows)).T


def _sample(model: ArrayModel, params: Array, rows: Rows, key: jax.Array, dispersion: Array | None) -> Array:
    form, family = model.spec.form, model.spec.form.family
    if dispersion is not None and not family.has_dispersion:
        raise DataError(f"The {family.title} family has no dispersion.")
    family.check_distribution()
    z = form.linear_predictor(model.spec.expand(params), rows)
    if isinstance(family, NumericFamily):
        # Some of JAX's samplers take only this kind of key, and a user's own was traced with it.
        key = jax.random.wrap_key_data(jax.random.bits(key, (2,), np.uint32), impl="threefry2x32")
        drawn = family.draw(key, z, 1.0 if dispersion is None else dispersion)
        return jnp.where(jnp.isnan(z).any(axis=0), jnp.nan, drawn.astype(z.dtype))
    at_most = form.probs(z).cumsum(axis=0)
    codes = (at_most[:-1] <= jax.random.uniform(key, (1, z.shape[1]), z.dtype)).sum(axis=0, dtype=np.int32)
    return jnp.where(jnp.isnan(at_most[-1]), -1, codes)


@jax.jit
def _log_prob(form: ModelForm, eta: Array, y: Array, thresholds: Array | None) -> Array:
    dtype = jnp.result_type(eta, float if thresholds is None else thresholds, float)
    rows = checked_rows(form, eta.astype(dtype), y, None, None)
    z = form.family.slope_sign * rows.X + (0 if thresholds is None else thresholds.astype(dtype)[:, None])
    return _weighted(form, form.relative_loglik_at(z, rows.y), rows)
