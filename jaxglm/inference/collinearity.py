"""`vif`: how much collinearity widens each term's intervals."""

import numpy as np
import pandas as pd

from jaxglm.errors import DataError, listing
from jaxglm.inference.validity import require_finite
from jaxglm.results.fit import Fit


def vif(fit: Fit) -> pd.Series:
    """Compute each term's generalised variance inflation factor (Fox and Monette 1992), as R's `car::vif` does.

    It comes from the slopes' covariance. For a term of d coefficients, `vif ** (1 / (2 * d))` is the factor by which
    the other terms widen its intervals.

    Args:
        fit: A fitted model with finite estimates and no aliased column.

    Returns:
        The factor of each term. It is 1 for a term whose estimates are uncorrelated with the others'.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.vif(fit).round(1).to_dict()
        {'ses': 1.0, 'life': 1.0}
    """
    require_finite(fit, "vif")
    if len(unknown := fit.coef.index[np.isnan(fit.inner.coef)]):
        raise DataError(f"vif is infinite, as {listing(unknown)} is aliased. Drop that term first.")
    if fit.inner.degeneracy:
        raise DataError(f"vif needs the covariance of the slopes. {fit.inner.degeneracy}")
    terms = fit.inner.model.term_of_coefficients()
    slopes = terms != ""
    errors, terms = fit.se.to_numpy()[slopes], terms[slopes]
    correlation = fit.inner.cov[slopes][:, slopes] / np.outer(errors, errors)

    def log_determinant(among: np.ndarray) -> float:
        return np.linalg.slogdet(correlation[among][:, among])[1]

    whole = log_determinant(terms == terms)
    factors = {
        term: np.exp(log_determinant(terms == term) + log_determinant(terms != term) - whole)
        for term in dict.fromkeys(terms.tolist())
    }
    return pd.Series(factors, name="vif", dtype=float)
