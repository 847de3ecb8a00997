"""The covariances of an estimate."""

from typing import Any, Literal

from jaxglm.core import derivatives as exact
from jaxglm.core.backend import namespace
from jaxglm.core.families import Family
from jaxglm.core.likelihood import Likelihood
from jaxglm.core.newton import inverse_among

Kind = Literal["observed", "expected", "sandwich", "cluster"]


def dispersion_of(family: Family, loglik: Any, df_resid: Any) -> Any:
    """The deviance per degree of freedom, or 1 where the family has no dispersion."""
    if not family.has_dispersion:
        return 1
    xp = namespace(loglik)
    return -2 * xp.minimum(loglik, 0) / xp.where(df_resid > 0, df_resid, xp.nan)


def covariance(kind: Kind, likelihood: Likelihood, params: Any, bread: Any, dispersion: Any) -> Any:
    """`bread` is the inverse of the observed information."""
    xp = namespace(bread)
    if kind == "sandwich":
        return bread @ likelihood.total(exact.score_products, params) @ bread
    if kind == "cluster":
        scores, n_clusters = likelihood.cluster_scores(params)
        factor = n_clusters / xp.where(n_clusters > 1, n_clusters - 1, xp.nan)
        return factor.astype(bread.dtype) * bread @ likelihood.tied(scores.T @ scores) @ bread
    if kind == "expected" and not likelihood.layout.canonical:
        return inverse_among(likelihood.total(exact.expected_information, params), likelihood.free)
    return dispersion * bread
