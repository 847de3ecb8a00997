"""The functional core: pure JAX that follows its inputs' dtype and composes with `jit`, `vmap` and `grad`."""

from jaxglm.core.functional import fit, hessian, log_prob, loglik, loglik_rows, probs, sample, score
from jaxglm.core.solution import Solution, Status
from jaxglm.core.unconstrained import constrain, log_jacobian, unconstrain

__all__ = [
    "Solution",
    "Status",
    "constrain",
    "fit",
    "hessian",
    "log_jacobian",
    "log_prob",
    "loglik",
    "loglik_rows",
    "probs",
    "sample",
    "score",
    "unconstrain",
]
