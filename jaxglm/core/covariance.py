"""The covariances of an estimate."""

from typing import Any, Literal

from jaxglm.core import derivatives as exact
from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.data import Data
from jaxglm.core.information import among, inverse_among, pivots_of
from jaxglm.core.objective import Objective
from jaxglm.core.solution import Solution

CovarianceKind = Literal["observed", "expected", "sandwich", "cluster"]
#: The kinds that do not rest on the likelihood being right.
ROBUST = ("sandwich", "cluster")


def dispersion_of(objective: Objective[Data], found: Solution) -> Any:
    """Pearson's statistic over the residual degrees of freedom, or 1 where the family has no dispersion."""
    family, xp, nobs = objective.form.family, namespace(found.params), objective.summary.nobs
    if not family.has_dispersion:
        return 1
    if family.is_quadratic:  # Pearson's statistic is the deviance, which is known already
        pearson = -2 * xp.minimum(found.loglik, 0)
    else:
        pearson = objective.total(exact.pearson_statistic, found.params)
        pearson = pearson if family.numeric else pearson - objective.total_weight
    df = nobs - objective.spec.free.sum()
    per_weight = 1 if family.has_precision_weights else nobs / objective.total_weight
    return pearson * per_weight / xp.where(df > 0, df, xp.nan)


def covariance(kind: CovarianceKind, objective: Objective[Data], found: Solution, dispersion: Scalar) -> Array:
    """The covariance of this kind, from the inverse observed information B in `found`.

    The sandwich is B M B, where M sums the outer products of the units' scores. With G clusters as the units it is
    multiplied by G / (G - 1).
    """
    spec, data, bread = objective.spec, objective.data, found.cov
    xp = namespace(bread)
    if kind in ROBUST:
        meat = spec.pullback(data.score_products(spec.form, spec.expand(found.params)))
        factor = (
            data.n_clusters / xp.where(data.n_clusters > 1, data.n_clusters - 1, xp.nan) if kind == "cluster" else 1
        )
        return xp.asarray(factor, bread.dtype) * bread @ meat @ bread
    if kind == "expected" and not spec.form.canonical:
        bread = inverse_among(objective.total(exact.expected_information, found.params), spec.free)
    return bread * dispersion


def has_full_rank(sandwich: Array, bread: Array, free: Array, dispersion: Scalar) -> Array:
    """Whether a sandwich clearly has variance in every direction, judged by its pivots against those of its bread."""
    xp = namespace(bread)
    ratios = pivots_of(among(sandwich, free)) / pivots_of(among(bread, free))
    return (~free | (ratios > 1e-4 * xp.maximum(xp.where(free, ratios, 0).max(), 1e-5 * dispersion))).all()
