"""Wald tests and intervals for combinations of coefficients: `wald_test` and `contrast`."""

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.model import Model
from jaxglm.errors import DataError, listing, warn
from jaxglm.inference.hypotheses import Combinations, combinations
from jaxglm.inference.tables import table_of_tests
from jaxglm.inference.validity import require_errors
from jaxglm.results.fit import Fit
from jaxglm.results.wald import wald_table


def contrast(fit: Fit, combination: Any, exponentiate: bool = False, level: float = 0.95) -> pd.DataFrame:
    """Estimate and test linear combinations of the coefficients, with the fit's covariance.

    Args:
        fit: The fitted model.
        combination: Text such as `"dose + dose:sex[T.M]"`, a mapping of names to weights, a list of those, or a
            matrix with a column for each coefficient.
        exponentiate: Whether to give odds or rate ratios.
        level: The confidence level.

    Returns:
        A row for each combination, with the columns of `tidy`.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses * life", jg.datasets.mental(), "cumulative")
        >>> jg.contrast(fit, "life + ses:life", exponentiate=True).estimate.round(2).to_dict()
        {'life + ses:life': 1.27}
    """
    require_errors(fit, "contrast")
    read = combinations(fit.inner.model, combination)
    estimate, cov = _estimated(fit.inner, read)
    errors = np.where(np.isfinite(estimate), np.sqrt(np.diag(cov).clip(0)), np.nan)
    return wald_table(estimate, errors, fit.df_test, pd.Index(read.labels), level, exponentiate)


def wald_test(fit: Fit, hypothesis: Any) -> pd.DataFrame:
    """Test linear equations in the coefficients jointly, with the fit's covariance.

    Where `fit.df_test` is finite, `statistic / df` is referred to the F distribution.

    Args:
        fit: The fitted model.
        hypothesis: Equations such as `"a = b, c = 0"`, the name of a term, or anything that `contrast` takes. A
            combination without an equals sign is tested against zero.

    Returns:
        One row, with `statistic`, `df` and `p_value`.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.wald_test(fit, "ses = 0").p_value.round(2).to_dict()
        {'ses = 0': 0.07}
    """
    require_errors(fit, "wald_test")
    read = combinations(fit.inner.model, hypothesis)
    estimate, cov = _estimated(fit.inner, read)
    if not np.isfinite(estimate).all():
        unknown = np.array(read.labels)[~np.isfinite(estimate)].tolist()
        raise DataError(f"wald_test needs finite estimates, but {listing(unknown)} is aliased or separated. See drop1.")
    equations = np.column_stack([read.matrix, read.values]) / np.abs(read.matrix).max(axis=1, keepdims=True)
    df = np.linalg.matrix_rank(equations[:, :-1])
    if np.linalg.matrix_rank(equations) > df:
        raise DataError(f"The equations of {hypothesis!r} contradict each other.")
    return joint_test(", ".join(read.labels), estimate, cov, df, fit.inner.model)


def joint_test(label: str, estimate: np.ndarray, cov: np.ndarray, df: int, model: Model) -> pd.DataFrame:
    """Test that `estimate`, which has `df` dimensions, is zero."""
    statistic, n_clusters = quadratic_form(estimate, cov, df), model.totals.n_clusters
    if n_clusters is not None and df >= n_clusters:
        statistic = np.nan
        warn(f"There is no test of {df} constraints, as {n_clusters} clusters can test {n_clusters - 1} at most.")
    elif np.isnan(statistic) and model.options.is_robust and np.isfinite(cov).all():
        warn(
            "There is no test, as some of the constraints rest on too few clusters or rows for a sandwich. Test fewer."
        )
    return table_of_tests([label], [statistic], [df], model.df_test)


def quadratic_form(estimate: np.ndarray, cov: np.ndarray, rank: int) -> float:
    """The squared length of `estimate` in standard errors. NaN if `cov` lacks the `rank`, as with too few clusters."""
    errors = np.sqrt(np.diag(cov).clip(0))
    if not (errors > 0).all():
        return np.nan
    values, vectors = (part[..., -rank:] for part in np.linalg.eigh(cov / np.outer(errors, errors)))
    return float(((estimate / errors @ vectors) ** 2 / values).sum()) if values[0] > 1e-13 * values[-1] else np.nan


def _estimated(fitted: FittedModel, read: Combinations) -> tuple[np.ndarray, np.ndarray]:
    """The estimates and their covariance. A combination can be finite under separation though its parts are not."""
    model, found = fitted.model, fitted.estimate
    functionals = read.matrix @ model.functionals()
    estimate = functionals @ found.params - read.values
    if found.cone is not None:
        signs = found.cone.signs(functionals)
        estimate[signs != 0] = signs[signs != 0] * np.inf
    estimate[read.matrix[:, ~model.identified].any(axis=1)] = np.nan
    cov = functionals @ fitted.params_cov @ functionals.T
    cov[fitted.lacks_error(functionals)] = np.nan
    return estimate, cov
