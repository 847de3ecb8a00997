"""The existence check: a proof, at no cost, that a converged iteration found a finite and unique maximum.

Suppose that some unit direction d lowers no row's likelihood, and moves no predictor by more than
`radius`. In the tail of every link the second derivative is at most C times the first, so the
information along d is at most C * radius times the score along d. That gives

    information along d <= (C * radius * decrement)^2.

A fit with more information than that in every direction is therefore not separated.
"""

from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.objective import Objective
from jaxglm.core.solution import Solution, Status

# C above: 1 for logit, about 8 for probit and 40 for cloglog where their tails reach rounding error.
_TAIL_CURVATURE = 100


def certified(objective: Objective, found: Solution) -> Solution:
    """With the status `NOT_IDENTIFIED` in place of `OK`, unless the maximum is proven to be finite and unique.

    The proof fails for every separated or aliased problem, and for a few healthy ones.
    """
    xp = namespace(found.cov)
    rounding = 100 * objective.eps * objective.scales.information
    least = xp.maximum((_TAIL_CURVATURE * objective.data.radius * found.decrement) ** 2, rounding)
    proven = found.converged & (largest_variance(found.cov) * least < 1) & (objective.summary.counts > 0).all()
    proven &= is_curved(objective, found)
    status = xp.where(found.converged & ~proven, Status.NOT_IDENTIFIED, found.status)
    return found._replace(status=status.astype(xp.int32))


def largest_variance(cov: Array) -> Array:
    """A bound on the largest eigenvalue."""
    return namespace(cov).abs(cov).sum(axis=-1).max(axis=-1)


def is_curved(objective: Objective, found: Solution) -> Scalar:
    """Whether the score really falls, along the flattest direction, as the information says it should.

    Far along a likelihood that rises for ever, rounding can give a score of zero and any information. Most families
    are free of that or have their limits found exactly, so only the others pay for this.
    """
    spec = objective.spec
    if spec.form.has_limits or spec.form.family.is_quadratic or spec.firth is not None:
        return True
    xp, variances = namespace(found.cov), found.cov.diagonal()
    variance, direction = variances.max(), found.cov[variances.argmax()] / variances.max()
    # Rounding would swallow a probe that is very short beside the parameters that it moves.
    rounding = 1e4 * objective.eps * xp.abs(found.params * direction).max()
    length = xp.maximum(xp.minimum(1, xp.sqrt(variance)) / 100, rounding)
    moved = found.params + length * direction
    score = objective.score(moved)
    if spec.shrinkage is not None:
        pull = spec.shrinkage.ridge * moved + spec.shrinkage.lasso * xp.sign(found.params)
        score = score - objective.total_weight * pull
    return xp.abs(1 + variance * (score * direction).sum() / length) < 0.2
