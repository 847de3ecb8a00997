"""The functional core: pure JAX that follows its inputs' dtype and composes with `jit`, `vmap` and `grad`."""

from jaxglm.core.functional import Solution, fit, hessian, loglik, loglik_rows, probs, score

__all__ = ["Solution", "fit", "hessian", "loglik", "loglik_rows", "probs", "score"]
