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
from scipy import special
from scipy.linalg import lapack

State = TypeVar("State")

_LARGEST_SWEEP = 64


def namespace(array: Any) -> Any:
    return jnp if isinstance(array, jax.Array) else np


def log_gamma(values: Any) -> Any:
    return lax.lgamma(values) if namespace(values) is jnp else special.gammaln(values)


def while_loop(xp: Any, unfinished: Callable[[State], Any], body: Callable[[State], State], state: State) -> State:
    if xp is jnp:
        return lax.while_loop(unfinished, body, state)
    while unfinished(state):
        state = body(state)
    return state


def solve_positive(matrix: Any, vector: Any) -> Any:
    """The result is NaN unless `matrix` is positive definite."""
    return inverse_positive(matrix) @ vector if namespace(matrix) is jnp else _solve_on_host(matrix, vector)


def inverse_positive(matrix: Any) -> Any:
    """The result is NaN unless `matrix` is positive definite.

    Traced code never makes a batched LAPACK call. On a CPU, jaxlib's wait for threads of the pool that they
    run in, so as many concurrent calls as there are cores hang for ever.
    """
    if namespace(matrix) is np:
        inverse = _solve_on_host(matrix, np.eye(len(matrix)))
    else:
        inverse = _swept(matrix)[0] if len(matrix) <= _LARGEST_SWEEP else _inverse_one_at_a_time(matrix)
    return (inverse + inverse.T) / 2


def log_determinant(matrix: Any) -> Any:
    """The result is NaN unless `matrix` is positive definite."""
    if namespace(matrix) is np:
        root, failed = lapack.dpotrf(matrix, lower=True)  # pyright: ignore[reportAttributeAccessIssue]
        return np.float64(np.nan if failed else 2 * np.log(np.diag(root)).sum())
    pivots = _swept(matrix)[1] if len(matrix) <= _LARGEST_SWEEP else jnp.diagonal(_root_one_at_a_time(matrix)) ** 2
    return jnp.log(pivots).sum()


def solve_among(matrix: Any, vector: Any, among: Any) -> Any:
    """`solve_positive` for the unknowns `among`. The others are zero."""
    if namespace(matrix) is jnp:
        return solve_positive(jnp.where(among[:, None] & among[None], matrix, jnp.eye(len(among))), among * vector)
    solution = np.zeros_like(vector)
    if among.any():
        solution[among] = _solve_on_host(matrix[among][:, among], vector[among])
    return solution


def _solve_on_host(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    _, solution, failed = lapack.dposv(matrix, right, lower=True)  # pyright: ignore[reportAttributeAccessIssue]
    return np.full_like(solution, np.nan) if failed else solution


def _swept(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse and the pivots, by the sweep operator, which vectorises well over many small matrices."""

    def sweep(k: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        matrix, pivots = state
        is_pivot = jnp.arange(len(matrix)) == k
        row = lax.dynamic_index_in_dim(matrix, k, keepdims=False, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(row, k, keepdims=False, allow_negative_indices=False)
        row = jnp.where(is_pivot, -1, row)
        others = jnp.where(is_pivot[:, None] | is_pivot[None], 0, matrix)
        scaled = row / jnp.where(pivot > 0, pivot, jnp.nan)
        return others - jnp.outer(scaled, row), jnp.where(is_pivot, pivot, pivots)

    swept, pivots = lax.fori_loop(0, len(matrix), sweep, (matrix, jnp.zeros_like(matrix[0])))
    return -swept, pivots


@jax.custom_batching.sequential_vmap
def _root_one_at_a_time(matrix: jax.Array) -> jax.Array:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


@jax.custom_batching.sequential_vmap
def _inverse_one_at_a_time(matrix: jax.Array) -> jax.Array:
    root = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((root, True), jnp.eye(len(matrix), dtype=matrix.dtype))


def choose(condition: Any, chosen: State, otherwise: State) -> State:
    """One of two records, by a condition that may be traced."""
    if namespace(condition) is jnp:
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)
    return chosen if condition else otherwise
