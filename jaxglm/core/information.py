"""Solving with an information matrix, on NumPy or traced. A matrix that is not positive definite gives NaN."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.linalg import lapack

from jaxglm.core.backend import Array, full_precision, namespace, targets_accelerator

_LARGEST_SWEEP = 64
_SMALLEST_TRIDIAGONAL = 100
_lapack: Any = lapack  # its functions have no types
_Inverted = tuple[jax.Array, jax.Array]


def plus_diagonal(matrix: Array, values: Array) -> Array:
    xp = namespace(matrix)
    return matrix if xp is np and not values.any() else matrix + xp.diag(values)


def solve_positive(matrix: Array, vector: Array) -> Array:
    """The solution of `matrix @ x = vector`. It is NaN unless `matrix` is positive definite."""
    if isinstance(matrix, np.ndarray):
        return _solve_on_host(matrix, np.asarray(vector))
    return inverse_positive(matrix) @ vector


def inverse_positive(matrix: Array) -> Array:
    """The inverse of a symmetric matrix. It is NaN unless the matrix is positive definite."""
    return _inverse_on_host(matrix) if isinstance(matrix, np.ndarray) else _traced_inverse(matrix)[0]


def log_determinant(matrix: Array) -> Array:
    """The log determinant of a symmetric matrix. It is NaN unless the matrix is positive definite."""
    return np.log(pivots_of(matrix)).sum() if isinstance(matrix, np.ndarray) else _traced_inverse(matrix)[1]


def pivots_of(matrix: Array) -> Array:
    """The squared diagonal of the Cholesky factor. All are positive only if the matrix is positive definite."""
    return np.diag(_root_on_host(matrix)) ** 2 if isinstance(matrix, np.ndarray) else _factored(matrix)[1]


def among(information: Array, free: Array) -> Array:
    """The matrix with the rows and columns of the identity for the parameters that are not `free`."""
    xp = namespace(information)
    if _is_all(free):
        return information
    return xp.where(free[:, None] & free[None], information, xp.eye(len(free), dtype=information.dtype))


def inverse_among(information: Array, free: Array) -> Array:
    """The inverse of the block of the `free` parameters, with zeros for the others."""
    inverse = inverse_positive(among(information, free))
    return inverse if _is_all(free) else namespace(inverse).where(free[:, None] & free[None], inverse, 0)


def solve_among(matrix: Array, vector: Array, free: Array) -> Array:
    """`solve_positive` for the `free` unknowns. The others are zero."""
    if not isinstance(matrix, np.ndarray):
        return solve_positive(among(matrix, free), free * vector)
    solution = np.zeros_like(vector)
    if free.any():
        solution[free] = _solve_on_host(matrix[free][:, free], np.asarray(vector)[free])
    return solution


def _is_all(free: Array) -> bool:
    """This is known only on the host, where it saves passes over a large matrix."""
    return isinstance(free, np.ndarray) and bool(free.all())


def _root_on_host(matrix: np.ndarray) -> np.ndarray:
    root, failed = _lapack.dpotrf(matrix.T, lower=True)  # the transpose is in LAPACK's order already
    return np.full_like(root, np.nan) if failed else root


def _solve_on_host(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    if size := _tridiagonal_size(matrix):
        return _solve_with_tridiagonal(matrix, right.reshape(len(right), -1), size).reshape(right.shape)
    return _lapack.dpotrs(_root_on_host(matrix), right, lower=True)[0]


def _inverse_on_host(matrix: np.ndarray) -> np.ndarray:
    if not len(matrix) or _tridiagonal_size(matrix):
        return _solve_on_host(matrix, np.eye(len(matrix), order="F")) if len(matrix) else matrix
    lower = _lapack.dpotri(_root_on_host(matrix), lower=True, overwrite_c=True)[0]
    return lower + lower.T - np.diag(lower.diagonal())


def _tridiagonal_size(matrix: np.ndarray) -> int:
    """The size of a long tridiagonal block at the top left, such as many thresholds give; otherwise 0."""
    if len(matrix) < _SMALLEST_TRIDIAGONAL or matrix[0, 2:_SMALLEST_TRIDIAGONAL].any():
        return 0
    size = 2 + int(np.argmax(np.append(matrix[0, 2:] != 0, True)))
    in_band = sum(np.count_nonzero(matrix[:size, :size].diagonal(shift)) for shift in (-1, 0, 1))
    return size if np.count_nonzero(matrix[:size, :size] != 0) == in_band else 0


def _solve_with_tridiagonal(matrix: np.ndarray, right: np.ndarray, size: int) -> np.ndarray:
    """By the Schur complement of that block, which costs next to nothing to solve with."""
    cross, rest = matrix[:size, size:], matrix[size:, size:]
    *factors, failed = _lapack.dpttrf(matrix.diagonal()[:size], matrix.diagonal(1)[: size - 1])
    if failed:
        return np.full(right.shape, np.nan)
    upper = _lapack.dpttrs(*factors, right[:size])[0]
    if not len(rest):
        return upper
    eliminated = _lapack.dpttrs(*factors, cross)[0]
    lower = _solve_on_host(rest - cross.T @ eliminated, right[size:] - cross.T @ upper)
    return np.vstack([upper - eliminated @ lower, lower])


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


def _factored(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse and the pivots.

    A CPU never gets a batched LAPACK call. Those wait for threads of the pool that they run in, so as many
    concurrent calls as there are cores hang for ever.
    """
    if len(matrix) <= _LARGEST_SWEEP:
        return _swept(matrix)
    return (_by_cholesky if targets_accelerator() else jax.custom_batching.sequential_vmap(_by_cholesky))(matrix)


@jax.custom_jvp
def _traced_inverse(matrix: jax.Array) -> _Inverted:
    """The inverse and the log determinant."""
    inverse, pivots = _factored(matrix)
    return (inverse + inverse.T) / 2, jnp.log(pivots).sum()


@_traced_inverse.defjvp
@full_precision
def _traced_inverse_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[_Inverted, _Inverted]:
    inverse, log_determinant = _traced_inverse(*primals)
    return (inverse, log_determinant), (-inverse @ tangents[0] @ inverse, (inverse * tangents[0]).sum())


def _by_cholesky(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    root = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((root, True), jnp.eye(len(matrix), dtype=matrix.dtype)), jnp.diagonal(root) ** 2
