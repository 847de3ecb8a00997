"""Wald tests and intervals for combinations of coefficients: `wald_test` and `contrast`."""

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.engine.batch.fitted import FittedBatch
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.model import Model
from jaxglm.engine.threads import parallel_map, serial_blas
from jaxglm.errors import DataError, listing, warn
from jaxglm.inference import members
from jaxglm.inference.hypotheses import Combinations, combinations
from jaxglm.inference.tables import table_of_tests
from jaxglm.inference.validity import require_errors
from jaxglm.results.fit import Fit
from jaxglm.results.fits import Fits
from jaxglm.results.wald import wald_table


def contrast(fit: Fit | Fits, combination: Any, exponentiate: bool = False, level: float = 0.95) -> pd.DataFrame:
    """Estimate and test linear combinations of the coefficients, with the fit's covariance.

    Args:
        fit: The fitted model, or a batch of them.
        combination: Text such as `"dose + dose:sex[T.M]"`, a mapping of names to weights, a list of those, or a
            matrix with a column for each coefficient.
        exponentiate: Whether to give odds or rate ratios.
        level: The confidence level.

    Returns:
        A row for each combination, with the columns of `tidy`. For a batch, the member is the first index.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses * life", jg.datasets.mental(), "cumulative")
        >>> jg.contrast(fit, "life + ses:life", exponentiate=True).estimate.round(2).to_dict()
        {'life + ses:life': 1.27}
    """
    if isinstance(fit, Fits):
        read, estimate, cov = _of_members(fit.inner, combination, "contrast")
        errors = np.where(np.isfinite(estimate), np.sqrt(cov.diagonal(axis1=1, axis2=2).clip(0)), np.nan)
        df, index = fit.inner.results.df.repeat(len(read.labels)), fit.inner.index_by(read.labels, "hypothesis")
        return wald_table(estimate.ravel(), errors.ravel(), df, index, level, exponentiate)
    require_errors(fit, "contrast")
    read = combinations(fit.inner.model, combination)
    estimate, cov = _estimated(fit.inner, read)
    errors = np.where(np.isfinite(estimate), np.sqrt(np.diag(cov).clip(0)), np.nan)
    return wald_table(estimate, errors, fit.df_test, pd.Index(read.labels), level, exponentiate)


def wald_test(fit: Fit | Fits, hypothesis: Any) -> pd.DataFrame:
    """Test linear equations in the coefficients jointly, with the fit's covariance.

    Where `fit.df_test` is finite, `statistic / df` is referred to the F distribution.

    Args:
        fit: The fitted model, or a batch of them.
        hypothesis: Equations such as `"a = b, c = 0"`, the name of a term, or anything that `contrast` takes. A
            combination without an equals sign is tested against zero.

    Returns:
        One row, with `statistic`, `df` and `p_value`. A batch has one for each member, which is NaN where that member
        has no finite estimate to test.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.wald_test(fit, "ses = 0").p_value.round(2).to_dict()
        {'ses = 0': 0.07}
    """
    if isinstance(fit, Fits):
        read, estimate, cov = _of_members(fit.inner, hypothesis, "wald_test")
        df, df_test = _rank(read, hypothesis), fit.inner.results.df
        too_few_clusters = (df > df_test) & (fit.inner.shared.options.cov == "cluster")
        statistic = np.where(too_few_clusters, np.nan, _quadratic_forms(estimate, cov, df))
        return table_of_tests(fit.inner.index_by([", ".join(read.labels)], "hypothesis"), statistic, df, df_test)
    require_errors(fit, "wald_test")
    read = combinations(fit.inner.model, hypothesis)
    estimate, cov = _estimated(fit.inner, read)
    if not np.isfinite(estimate).all():
        unknown = np.array(read.labels)[~np.isfinite(estimate)].tolist()
        raise DataError(f"wald_test needs finite estimates, but {listing(unknown)} is aliased or separated. See drop1.")
    return joint_test(", ".join(read.labels), estimate, cov, _rank(read, hypothesis), fit.inner.model)


def _rank(read: Combinations, hypothesis: object) -> int:
    equations = np.column_stack([read.matrix, read.values]) / np.abs(read.matrix).max(axis=1, keepdims=True)
    df = np.linalg.matrix_rank(equations[:, :-1])
    if np.linalg.matrix_rank(equations) > df:
        raise DataError(f"The equations of {hypothesis!r} contradict each other.")
    return int(df)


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
    return float(_quadratic_forms(estimate[None], cov[None], rank)[0])


@np.errstate(all="ignore")
def _quadratic_forms(estimates: np.ndarray, covs: np.ndarray, rank: int) -> np.ndarray:
    """The same along a first axis of members."""
    errors, forms = np.sqrt(covs.diagonal(axis1=1, axis2=2)), np.full(len(estimates), np.nan)
    known = (errors > 0).all(axis=1) & np.isfinite(estimates).all(axis=1) & np.isfinite(covs).all(axis=(1, 2))
    errors = errors[known]
    values, vectors = (part[..., -rank:] for part in np.linalg.eigh(covs[known] / errors[:, None] / errors[..., None]))
    squares = np.einsum("mk,mkr->mr", estimates[known] / errors, vectors) ** 2 / values
    forms[known] = np.where(values[:, 0] > 1e-13 * values[:, -1], squares.sum(axis=1), np.nan)
    return forms


@serial_blas
def _of_members(batch: FittedBatch, spec: object, tool: str) -> tuple[Combinations, np.ndarray, np.ndarray]:
    """As `_estimated`, along a first axis of members."""
    members.refuse_shrinkage(batch, tool)
    read = combinations(batch, spec)
    estimate, cov, numbers = members.estimates(batch, read)
    for number, fitted in zip(numbers, parallel_map(batch.member, numbers.tolist()), strict=True):
        places = batch.results.names.get_indexer(pd.Index(fitted.model.names))
        own = read._replace(matrix=np.where(places >= 0, read.matrix[:, places], 0))
        estimate[number], cov[number] = _estimated(fitted, own, warns=False)
        estimate[number, np.count_nonzero(own.matrix, axis=1) < np.count_nonzero(read.matrix, axis=1)] = np.nan
    return read, estimate, cov


def _estimated(fitted: FittedModel, read: Combinations, warns: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The estimates and their covariance. A combination can be finite under separation though its parts are not."""
    model, found = fitted.model, fitted.estimate
    functionals = read.matrix @ model.functionals()
    estimate = functionals @ found.params - read.values
    if found.cone is not None:
        signs = found.cone.signs(functionals)
        estimate[signs != 0] = signs[signs != 0] * np.inf
    estimate[read.matrix[:, ~model.identified].any(axis=1)] = np.nan
    cov = functionals @ fitted.params_cov @ functionals.T
    cov[fitted.lacks_error(functionals, warns)] = np.nan
    return estimate, cov
