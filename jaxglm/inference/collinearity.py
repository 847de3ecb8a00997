"""`vif`."""

import numpy as np
import pandas as pd

from jaxglm.errors import DataError, listing
from jaxglm.model.result import Fit
from jaxglm.model.validity import require_finite


def vif(fit: Fit) -> pd.Series:
    """Each term's generalised variance inflation factor (Fox and Monette 1992), as R's `car::vif`.

    It comes from the slopes' covariance. For a term of d coefficients, `vif ** (1 / (2 * d))` is the factor by which
    the other terms widen its intervals.
    """
    require_finite(fit, "vif")
    if len(unknown := fit.coef.index[np.isnan(fit._coef)]):
        raise DataError(f"vif is infinite, as {listing(unknown)} is aliased. Drop that term first.")
    if fit._degeneracy:
        raise DataError(f"vif needs the covariance of the slopes. {fit._degeneracy}")
    terms = fit._model.term_of_coefficients()
    slopes = terms != ""
    errors, terms = fit.se.to_numpy()[slopes], terms[slopes]
    correlation = fit._cov[slopes][:, slopes] / np.outer(errors, errors)

    def log_determinant(among: np.ndarray) -> float:
        return np.linalg.slogdet(correlation[among][:, among])[1]

    whole = log_determinant(terms == terms)
    factors = {
        term: np.exp(log_determinant(terms == term) + log_determinant(terms != term) - whole)
        for term in dict.fromkeys(terms.tolist())
    }
    return pd.Series(factors, name="vif", dtype=float)
