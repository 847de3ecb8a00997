"""`goodness_of_fit` and `r_squared`."""

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.core.families import Poisson
from jaxglm.engine.predicted import predicted
from jaxglm.engine.problem import Problem
from jaxglm.engine.threads import serial_blas
from jaxglm.errors import DataError, warn
from jaxglm.inference.tables import table_of_tests
from jaxglm.inference.validity import check_fit, require_likelihood, require_probabilities
from jaxglm.results.fit import Fit


@serial_blas
def goodness_of_fit(fit: Fit) -> pd.DataFrame:
    """Test the model against a saturated one, which has a parameter for each cell.

    The cells are those of each row of a Poisson fit or of a table of counts. Rows that hold a single level are pooled
    over the distinct patterns of the predictors.

    The p-values need large counts. By Cochran's rule, `sparse` is True, with a warning, if an expected count is under
    1 or more than a fifth are under 5. That is always so with a continuous predictor.

    Args:
        fit: A fitted model of counts or levels that has its rows.

    Returns:
        The rows `pearson` and `deviance`, with the columns `statistic`, `df`, `p_value` and `sparse`.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
        >>> jg.goodness_of_fit(fit).statistic.round(2).to_dict()
        {'pearson': 3.66, 'deviance': 3.69}
    """
    require_likelihood(fit, "goodness_of_fit", "wald_test of further terms")
    require_probabilities(fit, "goodness_of_fit")
    if fit.family.numeric and not fit.family.counts_events:
        raise DataError(f"goodness_of_fit needs counts or levels, which the {fit.family.title} family does not have.")
    if fit.family.has_dispersion or (fit.family.numeric and not isinstance(fit.family, Poisson)):
        raise DataError(f"goodness_of_fit has no meaning for the family {fit.family}, which allows for extra variance.")
    problem, data = fit.inner.problem, fit.inner.problem.data
    X, y = problem.loaded.user_rows(data.used_rows), data.y[data.used_rows]
    offset = None if data.rows.offset is None else data.rows.offset[data.used_rows]
    pattern, copies = _patterns(problem, X, offset)
    first = np.unique(pattern, return_index=True)[1]
    fitted = predicted(problem.model, fit.inner.estimate, X[first], None if offset is None else offset[first])
    weights = problem.frequencies / copies[pattern]
    expected = fitted * np.bincount(pattern, weights)
    if fit.family.numeric:
        observed, n_free = np.bincount(pattern, weights * y)[None], copies.sum()
    else:
        observed = np.bincount(y * len(first) + pattern, weights, expected.size).reshape(expected.shape)
        n_free = (len(expected) - 1) * copies.sum()

    pearson = (copies * (observed - expected) ** 2 / np.where(expected == 0, 1, expected)).sum()
    df = n_free - fit.n_params
    if sparse := bool(df > 0 and (expected.min() < 1 or (expected < 5).mean() > 0.2)):
        warn(
            f"The cells are too sparse for these p-values: {(expected < 5).mean():.0%} of {expected.size:,} expected "
            f"counts are under 5, and the least is {expected.min():.2g}. Test further terms, or plot the residuals."
        )
    deviance = 2 * (copies * special.kl_div(observed, expected)).sum()
    return table_of_tests(["pearson", "deviance"], [pearson, deviance], [df, df], sparse=sparse)


def _patterns(problem: Problem, X: np.ndarray, offset: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """A code for each row used, shared by those that make one observation; and the frequency of each of these."""
    data = problem.data
    if problem.model.form.family.numeric:
        return np.arange(len(X)), problem.frequencies
    if data.count_rows is not None:
        rows, pattern = np.unique(data.count_rows[data.used_rows], return_inverse=True)
        return pattern, np.ones(len(rows)) if data.copies is None else data.copies[rows]
    columns = pd.DataFrame(np.column_stack([X, np.zeros(len(X)) if offset is None else offset]))
    pattern = columns.groupby(list(columns), sort=False).ngroup().to_numpy()
    return pattern, np.ones(pattern.max() + 1)


def r_squared(fit: Fit) -> pd.Series:
    """Measure how much better the model fits than the null model, which has only the intercepts and the offset.

    Args:
        fit: A fitted model.

    Returns:
        The pseudo R-squared of `mcfadden`, `cox_snell` and `nagelkerke`. With a dispersion they are instead the
        `ordinary` and the `adjusted` R-squared, as the share of the deviance that is explained.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.r_squared(fit).round(2).to_dict()
        {'mcfadden': 0.09, 'cox_snell': 0.22, 'nagelkerke': 0.24}
    """
    check_fit(fit)
    if fit.status == "crossing":
        raise DataError("r_squared needs a valid likelihood, but this fit has crossing curves.")
    if fit.family.numeric and not (fit.family.has_dispersion or fit.family.counts_events):
        raise DataError(f"r_squared has no meaning for a {fit.family.title} family, whose likelihood may be a density.")
    if fit.family.has_dispersion:
        left = fit.deviance / fit.null_deviance
        df_null = fit.nobs - fit.inner.model.design.intercept
        adjusted = 1 - left * df_null / fit.df_resid if fit.df_resid > 0 else np.nan
        return pd.Series({"ordinary": 1 - left, "adjusted": np.nan if fit.penalty else adjusted}, name="r_squared")
    null, weight = fit.inner.statistics.null_loglik, fit.inner.model.totals.weight
    cox_snell = -np.expm1(2 * (null - fit.loglik) / weight)
    nagelkerke = cox_snell / -np.expm1(2 * null / weight)
    return pd.Series(
        {"mcfadden": 1 - fit.loglik / null, "cox_snell": cox_snell, "nagelkerke": nagelkerke}, name="r_squared"
    )
