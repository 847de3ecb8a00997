"""`residuals`: how far each row's response lies from what the fit expects."""

from typing import Literal, get_args

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special

from jaxglm.core.backend import Array, namespace
from jaxglm.core.families import NumericFamily
from jaxglm.core.form import ModelForm
from jaxglm.core.rows import Rows
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.options import check_seed
from jaxglm.engine.predicted import HUGE, LINK, of_used_rows
from jaxglm.engine.threads import serial_blas
from jaxglm.engine.tiling import map_rows
from jaxglm.errors import DataError, check_choice
from jaxglm.inference.sampler import check_table_fits, units_of
from jaxglm.inference.validity import check_fit
from jaxglm.results.fit import Fit

ResidualKind = Literal["response", "pearson", "deviance", "quantile"]


def residuals(
    fit: Fit, kind: ResidualKind = "deviance", seed: int | None = None, *, by_unit: bool = False
) -> pd.Series | pd.DataFrame:
    """Compute a residual for each row of the fitted table.

    A row with a frequency weight has the residual of each of its units. For a table of counts the rows are its cells.

    Args:
        fit: A fitted model that has its rows.
        kind: `"response"`: observed minus fitted. `"pearson"`: that over its standard deviation, without any
            dispersion. With more than two levels both have a column for each level, and Pearson's divide by the root
            of its probability. `"deviance"`: the signed root of the row's deviance; unsigned for `Categorical`.
            `"quantile"`: Dunn and Smyth's (1996) randomised residual, which is standard normal if the model is right.
        seed: It fixes the random numbers of `"quantile"`.
        by_unit: Whether to give a row of frequency weight f that many times, and no row that was not used.

    Returns:
        A Series, or a DataFrame where each level has a column, with the fitted table's index. A row that was not
        used has NaN.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> print(f"{(jg.residuals(fit) ** 2).sum():.2f} {fit.deviance:.2f}")
        99.10 99.10
    """
    check_fit(fit)
    problem, response = fit.inner.problem_for("residuals"), fit.inner.model.response
    check_choice("kind", kind, get_args(ResidualKind))
    chosen = units_of(problem, "residuals(by_unit=True)") if by_unit else slice(None)
    rows = problem.data.used_rows[chosen]
    if kind in ("response", "pearson"):
        check_table_fits(f"residuals(kind={kind!r})", len(rows), len(fit.levels), "Use 'quantile' or 'deviance'.")
    seed = check_seed(seed)
    if fit.family.is_opaque and kind != "response":
        raise DataError(f"A Custom family has only kind='response' residuals, not {kind!r}. See also simulate.")
    if kind == "quantile":
        fit.family.check_distribution()
    values = _of_used_rows(fit.inner, kind)
    if fit.family.has_precision_weights and kind in ("pearson", "deviance"):
        values = values * np.sqrt(problem.precisions)
    values = _randomised(fit.inner, values, chosen, seed) if kind == "quantile" else values[..., chosen]

    index, positions = problem.frame.table.index, problem.frame.table_rows()[rows]
    if by_unit:
        index, positions = index[positions], slice(None)
    elif problem.frame.selection.count_column is not None:
        labels = np.array(response.levels, object)[response.model_order][problem.data.y[rows]]
        index = pd.MultiIndex.from_arrays([list(index[positions]), labels], names=["row", "level"])
        positions = slice(None)
    spread = np.full((len(index), *values.shape[:-1]), np.nan)
    spread[positions] = values.T
    if values.ndim == 1:
        return pd.Series(spread, index, name=kind)
    return pd.DataFrame(spread[:, np.argsort(response.model_order)], index, pd.Index(response.levels))


@np.errstate(divide="ignore", invalid="ignore")
def _randomised(fitted: FittedModel, values: np.ndarray, chosen: np.ndarray | slice, seed: int) -> np.ndarray:
    """Quantile residuals of the `chosen` among the rows used, from what `_from_fitted` gives for them."""
    family, data = fitted.model.form.family, fitted.problem.data
    if isinstance(family, NumericFamily):
        dispersion = fitted.statistics.dispersion / fitted.problem.precisions
        values = np.array(family.tails(data.y[data.used_rows], values[0], dispersion, *values[1:]))
    less, equal, more = values[:, chosen]
    share = np.random.default_rng(seed).random(len(equal))
    lower, upper = less + share * equal, more + (1 - share) * equal
    return np.where(lower < upper, special.ndtri(lower), -special.ndtri(upper))


@serial_blas
@np.errstate(divide="ignore", invalid="ignore")
def _of_used_rows(fitted: FittedModel, kind: ResidualKind) -> np.ndarray:
    """`_from_fitted` for the rows used. On an accelerator only the results come back."""
    problem, estimate, form = fitted.problem, fitted.estimate, fitted.model.form
    data, width = problem.data, form.n_intercepts + 1
    if estimate.cone is None and data.maps_in_place(width):
        values = data.per_row(_of_tile, (form, kind), fitted.model.spec.expand(estimate.params))
        return values if data.rows.weights is None else values[..., data.used_rows]
    y = data.y[data.used_rows]
    # Under separation the limits of the links do not settle those of the probabilities.
    if _needs_link(form, kind) and (estimate.cone is None or form.family.numeric):
        links = of_used_rows(problem, estimate, LINK)
        parts = [map_rows(_from_link, (form, kind), 4 * width, data.placement, z, y[chunk]) for chunk, z in links]
    else:
        parts = [_from_fitted(form, kind, values, y[chunk]) for chunk, values in of_used_rows(problem, estimate)]
    return np.concatenate(parts, axis=-1)


def _of_tile(form: ModelForm, kind: ResidualKind, params: Array, rows: Rows) -> Array:
    z = form.linear_predictor(params, rows)
    if _needs_link(form, kind):
        return _from_link(form, kind, z, rows.y)
    return _from_fitted(form, kind, form.fitted(z), rows.y)


def _needs_link(form: ModelForm, kind: ResidualKind) -> bool:
    """Whether the residual comes from the likelihood, or can do without the probability of every level."""
    return form.family.numeric or (form.bracketed and kind in ("deviance", "quantile"))


def _from_link(form: ModelForm, kind: ResidualKind, z: Array, y: Array) -> Array:
    """As `_from_fitted`, where `_needs_link`. A numeric `"quantile"` gives the mean and any further predictors."""
    if isinstance(family := form.family, NumericFamily):
        mean = family.expectation(z)
        if kind == "quantile":
            return jnp.concatenate([mean[None], z[1:]])
        if kind == "deviance":
            return jnp.sign(y - mean) * jnp.sqrt(jnp.maximum(family.row_deviance(z.clip(-1e300), y), 0))
        return (
            y - mean
            if kind == "response"
            else jnp.where(y == mean, 0, (y - mean) / family.variance(mean, *z[1:]) ** 0.5)
        )
    # Merging the levels on each side of a row's own leaves three, however many there were.
    splits = jnp.stack([y - 1, y])
    around = jnp.take_along_axis(z, splits.clip(0, len(z) - 1), axis=0)
    around = jnp.where(splits < 0, -HUGE, jnp.where(splits == len(z), HUGE, around))
    return _from_fitted(form, kind, ModelForm(form.family, 3).probs(around), jnp.ones_like(y))


def _from_fitted(form: ModelForm, kind: ResidualKind, fitted: Array, y: Array) -> Array:
    """The residuals, on NumPy or traced.

    For `"quantile"` it gives the chances of less than `y`, of exactly `y` and of more.
    """
    xp, family, level = namespace(fitted), form.family, np.arange(len(fitted))[:, None]
    if kind in ("response", "pearson"):
        if family.fixed_levels:
            gaps, variance = xp.where(y == 1, fitted[0], -fitted[1]), fitted[0] * fitted[1]
        else:
            gaps, variance = (level == y) - fitted, fitted
        return xp.where(gaps == 0, 0, gaps / xp.sqrt(variance)) if kind == "pearson" else gaps
    less, equal, more = tails = xp.stack([(fitted * side).sum(axis=0) for side in (level < y, level == y, level > y)])
    if kind == "quantile":
        return tails
    signs = 1 if family.slopes_per_level else xp.where(less < more, -1, 1)
    return signs * xp.sqrt(-2 * xp.where(equal < 0.5, xp.log(equal), xp.log1p(-less - more)))
