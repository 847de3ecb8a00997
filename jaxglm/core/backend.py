"""The few operations that differ between NumPy and traced JAX.

With them the Newton step is written once. It runs under `jit` and `vmap` in batches, and on NumPy
in a single fit, where it then compiles nothing.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.linalg import lapack

State = TypeVar("State")


def namespace(array: Any) -> Any:
    return jnp if isinstance(array, jax.Array) else np


def while_loop(xp: Any, unfinished: Callable[[State], Any], body: Callable[[State], State], state: State) -> State:
    if xp is jnp:
        return lax.while_loop(unfinished, body, state)
    while unfinished(state):
        state = body(state)
    return state


def solve_positive(matrix: Any, right: Any) -> Any:
    """Solve by Cholesky. The result is NaN unless `matrix` is positive definite."""
    if namespace(matrix) is jnp:
        return jax.scipy.linalg.cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), right)
    _, solution, failed = lapack.dposv(matrix, right, lower=True)
    return np.full_like(solution, np.nan) if failed else solution


def inverse_positive(matrix: Any) -> Any:
    inverse = solve_positive(matrix, namespace(matrix).eye(len(matrix), dtype=matrix.dtype))
    return (inverse + inverse.T) / 2


def choose(condition: Any, chosen: State, otherwise: State) -> State:
    """One of two records, by a condition that may be traced."""
    if namespace(condition) is jnp:
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)
    return chosen if condition else otherwise


def times(matrix: Any, vector: Any) -> Any:
    """A small matrix-vector product, at full precision on any device."""
    return (matrix * vector[None]).sum(axis=1)
