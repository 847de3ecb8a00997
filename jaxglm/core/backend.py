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
_SHORTEST_CHAIN = 100
_lapack: Any = lapack  # its functions have no types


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


def plus_diagonal(matrix: Any, values: Any) -> Any:
    xp = namespace(matrix)
    return matrix if xp is np and not values.any() else matrix + xp.diag(values)


def solve_positive(matrix: Any, vector: Any) -> Any:
    """The result is NaN unless `matrix` is positive definite."""
    return inverse_positive(matrix) @ vector if namespace(matrix) is jnp else _solve_on_host(matrix, vector)


def inverse_positive(matrix: Any) -> Any:
    """The result is NaN unless `matrix` is positive definite.

    Traced code never makes a batched LAPACK call. On a CPU, jaxlib's wait for threads of the pool that they
    run in, so as many concurrent calls as there are cores hang for ever.
    """
    if namespace(matrix) is np:
        return _inverse_on_host(matrix)
    inverse = _swept(matrix)[0] if len(matrix) <= _LARGEST_SWEEP else _inverse_one_at_a_time(matrix)
    return (inverse + inverse.T) / 2


def log_determinant(matrix: Any) -> Any:
    """The result is NaN unless `matrix` is positive definite."""
    return namespace(matrix).log(pivots_of(matrix)).sum()


def pivots_of(matrix: Any) -> Any:
    """The squared diagonal of the Cholesky factor. All are positive only if `matrix` is positive definite."""
    if namespace(matrix) is np:
        return np.diag(_root_on_host(matrix)) ** 2
    return _swept(matrix)[1] if len(matrix) <= _LARGEST_SWEEP else jnp.diagonal(_root_one_at_a_time(matrix)) ** 2


def solve_among(matrix: Any, vector: Any, among: Any) -> Any:
    """`solve_positive` for the unknowns `among`. The others are zero."""
    if namespace(matrix) is jnp:
        return solve_positive(jnp.where(among[:, None] & among[None], matrix, jnp.eye(len(among))), among * vector)
    solution = np.zeros_like(vector)
    if among.any():
        solution[among] = _solve_on_host(matrix[among][:, among], vector[among])
    return solution


def _root_on_host(matrix: np.ndarray) -> np.ndarray:
    root, failed = _lapack.dpotrf(matrix.T, lower=True)  # the transpose is in LAPACK's order already
    return np.full_like(root, np.nan) if failed else root


def _solve_on_host(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    if size := _chain_length(matrix):
        return _solve_with_chain(matrix, right.reshape(len(right), -1), size).reshape(right.shape)
    return _lapack.dpotrs(_root_on_host(matrix), right, lower=True)[0]


def _inverse_on_host(matrix: np.ndarray) -> np.ndarray:
    if not len(matrix) or _chain_length(matrix):
        return _solve_on_host(matrix, np.eye(len(matrix), order="F")) if len(matrix) else matrix
    lower = _lapack.dpotri(_root_on_host(matrix), lower=True, overwrite_c=True)[0]
    return lower + lower.T - np.diag(lower.diagonal())


def _chain_length(matrix: np.ndarray) -> int:
    """The size of a long tridiagonal block at the top left, such as many thresholds give; otherwise 0."""
    if len(matrix) < _SHORTEST_CHAIN or matrix[0, 2:_SHORTEST_CHAIN].any():
        return 0
    size = 2 + int(np.argmax(np.append(matrix[0, 2:] != 0, True)))
    in_band = sum(np.count_nonzero(matrix[:size, :size].diagonal(shift)) for shift in (-1, 0, 1))
    return size if np.count_nonzero(matrix[:size, :size] != 0) == in_band else 0


def _solve_with_chain(matrix: np.ndarray, right: np.ndarray, size: int) -> np.ndarray:
    """By the Schur complement of that block, which costs next to nothing to solve with."""
    edge, rest = matrix[:size, size:], matrix[size:, size:]
    *factors, failed = _lapack.dpttrf(matrix.diagonal()[:size], matrix.diagonal(1)[: size - 1])
    if failed:
        return np.full(right.shape, np.nan)
    upper = _lapack.dpttrs(*factors, right[:size])[0]
    if not len(rest):
        return upper
    leaning = _lapack.dpttrs(*factors, edge)[0]
    lower = _solve_on_host(rest - edge.T @ leaning, right[size:] - edge.T @ upper)
    return np.vstack([upper - leaning @ lower, lower])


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
