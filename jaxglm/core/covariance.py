"""The covariances of an estimate."""

from typing import Any, Literal

from jaxglm.core import derivatives as exact
from jaxglm.core.backend import namespace, pivots_of
from jaxglm.core.families import Family
from jaxglm.core.likelihood import Likelihood
from jaxglm.core.newton import among, inverse_among

Kind = Literal["observed", "expected", "sandwich", "cluster"]
ROBUST = ("sandwich", "cluster")


def dispersion_of(family: Family, loglik: Any, df_resid: Any) -> Any:
    """The deviance per degree of freedom, or 1 where the family has no dispersion."""
    if not family.has_dispersion:
        return 1
    xp = namespace(loglik)
    return -2 * xp.minimum(loglik, 0) / xp.where(df_resid > 0, df_resid, xp.nan)


def covariance(kind: Kind, likelihood: Likelihood, params: Any, bread: Any, dispersion: Any) -> Any:
    """`bread` is the inverse of the observed information."""
    xp = namespace(bread)
    if kind in ROBUST:
        if (clustered := likelihood.cluster_scores(params)) is None:
            return bread @ likelihood.total(exact.score_products, params) @ bread
        scores, n_clusters = clustered
        factor = n_clusters / xp.where(n_clusters > 1, n_clusters - 1, xp.nan) if kind == "cluster" else 1
        return xp.asarray(factor, bread.dtype) * bread @ likelihood.tied(scores.T @ scores) @ bread
    if kind == "expected" and not likelihood.layout.canonical:
        return inverse_among(likelihood.total(exact.expected_information, params), likelihood.free)
    return dispersion * bread


def has_full_rank(sandwich: Any, bread: Any, free: Any, dispersion: Any) -> Any:
    """Whether a sandwich clearly has variance in every direction, judged by its pivots against those of its bread."""
    xp = namespace(bread)
    ratios = pivots_of(among(sandwich, free)) / pivots_of(among(bread, free))
    return (~free | (ratios > 1e-4 * xp.maximum(xp.where(free, ratios, 0).max(), 1e-5 * dispersion))).all()
