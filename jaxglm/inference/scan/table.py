"""The tests of a scan, from its fits."""

import math
from typing import Any

import numpy as np
from scipy import special

from jaxglm.core.solution import Status
from jaxglm.engine.batch.results import BatchResults
from jaxglm.inference.scan.findings import Findings

Columns = dict[str, Any]


def scan_columns(found: Findings, test: str, by_likelihood: bool, levels: list[str]) -> Columns:
    """`levels` label a candidate's slopes where it has several. Unless `by_likelihood` the test is a quadratic form."""
    results = found.results
    coef, df = results.coef, results.coef.shape[1]
    se = np.sqrt(np.diagonal(results.cov, axis1=1, axis2=2))
    squared = likelihood_ratio(results, found.null_loglik) if by_likelihood else quadratic_form(results, slice(None))
    columns = {
        "estimate": coef[:, 0] if df == 1 else np.full(len(coef), np.nan),
        "std_error": se[:, 0] if df == 1 else np.full(len(coef), np.nan),
        "statistic": coef[:, 0] / se[:, 0] if test == "wald" and df == 1 else squared,
        **p_values(np.where(np.isnan(found.log_p), log_p_of(squared, df, results.df), found.log_p)),
        "nobs": found.nobs,
        "carriers": found.carriers,
        "status": results.status,
    }
    for j, level in enumerate(levels if df > 1 else ()):
        columns |= {f"estimate: {level}": coef[:, j], f"std_error: {level}": se[:, j]}
    return columns


def likelihood_ratio(results: BatchResults, null_loglik: np.ndarray) -> np.ndarray:
    return np.where(results.status == Status.TOO_FEW, np.nan, np.maximum(2 * (results.loglik - null_loglik), 0))


def quadratic_form(results: BatchResults, places: slice) -> np.ndarray:
    """Wald's statistic for some of each candidate's coefficients."""
    coef, cov = results.coef[:, places], results.cov[:, places, places]
    if coef.shape[1] == 1:
        return coef[:, 0] ** 2 / cov[:, 0, 0]
    finite, squared = np.isfinite(cov).all(axis=(1, 2)), np.full(len(coef), np.nan)
    squared[finite] = (coef[finite] * np.linalg.solve(cov[finite], coef[finite][..., None])[..., 0]).sum(axis=1)
    return squared


def log_p_of(squared: np.ndarray, df: int, df_test: np.ndarray) -> np.ndarray:
    log_p = log_chi2_sf(squared, df)
    if (finite := np.isfinite(df_test)).any():
        log_p[finite] = log_f_tail(squared[finite], df, df_test[finite])
    return log_p


def p_values(log_p: np.ndarray, prefix: str = "") -> Columns:
    return {f"{prefix}p_value": np.exp(log_p), f"{prefix}neg_log10_p": 0 - log_p / math.log(10)}


def log_f_tail(squared: np.ndarray, df: int, df_test: np.ndarray) -> np.ndarray:
    """The log of the F tail beyond `squared / df`. Where it underflows, the leading terms of its expansion."""
    with np.errstate(all="ignore"):
        half, ratio = df_test / 2, squared / df_test
        far = -half * np.log1p(ratio) + (1 - df / 2) * np.log1p(1 / ratio) - np.log(half) - special.betaln(half, df / 2)
        tail = special.fdtrc(df, df_test, squared / df)
        return np.where(tail < 1e-300, far + (df - 2) * df_test / (df_test + 2) / squared, np.log(tail))


def log_chi2_sf(x: np.ndarray, df: int) -> np.ndarray:
    """The log of the chi-squared tail, from its finite series, which does not underflow."""
    half = x / 2
    total = math.log(2) + special.log_ndtr(-np.sqrt(x)) if df % 2 else np.full(len(x), -np.inf)
    with np.errstate(invalid="ignore"):
        for power in np.arange(df % 2 / 2, df / 2):
            total = np.logaddexp(total, special.xlogy(power, half) - half - special.gammaln(power + 1))
    return np.minimum(total, 0)
