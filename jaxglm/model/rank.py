"""Which columns repeat earlier ones.

Every row is first scaled to unit length. That changes no rank, and keeps a far outlier from
making independent columns look alike.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

from jaxglm.core.layout import Rows
from jaxglm.core.products import grams_of, packed_grams
from jaxglm.core.solver import sum_over_tiles
from jaxglm.runtime.matrix import TiledMatrix
from jaxglm.runtime.placement import compiled

# A remainder below this share of a column's values is rounding in the data themselves.
_DATA_ROUNDING = 1e-13


class Rank(NamedTuple):
    aliased: np.ndarray
    triangle: np.ndarray  # R of the QR decomposition of the other columns
    relations: np.ndarray  # (columns, aliased): combinations that are zero in every row


def unit_rows(block: np.ndarray) -> np.ndarray:
    """The rows of [1, x] at unit length, from a block of (columns, rows)."""
    design = np.vstack([np.ones(block.shape[1]), block])
    return (design / np.linalg.norm(design, axis=0)).T


def unit_row_gram(matrix: TiledMatrix, used: np.ndarray) -> np.ndarray:
    """The cross-products of `unit_rows`, computed on the device."""
    parts = {"weights": matrix.tiling.cut(used, bool), **matrix.fields}
    blocks = [
        Rows(**dict(zip(parts, block, strict=True)), y=None, offset=None) for block in zip(*parts.values(), strict=True)
    ]
    places = np.r_[0, 1 + matrix.places]
    return matrix.tiling.sum(compiled(sum_over_tiles, _tile_gram), blocks)[places][:, places]


def _tile_gram(rows: Rows) -> jax.Array:
    design = jnp.pad(rows.X.astype(jnp.float64), [(1, 0), (0, 0)], constant_values=1)
    squared_lengths = (design * design).sum(axis=0) + (rows.codes is not None)
    return grams_of(packed_grams((rows.weights / squared_lengths)[None], rows._replace(X=design)))[0]


def smallest_remainder(gram: np.ndarray) -> float:
    """The least share of any column's length that the columns before it leave unexplained. Accurate to 1e-7."""
    root, failed = linalg.lapack.dpotrf(gram, lower=True)  # pyright: ignore[reportAttributeAccessIssue]
    return 0.0 if failed else float(np.min(np.diag(root) / np.sqrt(np.diag(gram)), initial=1))


def triangle_of(blocks: Iterable[np.ndarray], n_columns: int) -> np.ndarray:
    """The square R of the QR decomposition of blocks of rows, one block at a time."""
    triangle: Any = np.zeros((n_columns, n_columns))
    for block in blocks:
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    return triangle


def triangle_among(triangle: np.ndarray, columns: np.ndarray) -> Any:
    """The square R of some of the columns."""
    return triangle if len(columns) == len(triangle) else np.linalg.qr(triangle[:, columns], mode="r")


def find_rank(triangle: np.ndarray, raw_lengths: np.ndarray, resolution: float) -> Rank:
    """Go through the columns in order, as R does, and set aside each that the kept ones reproduce."""
    size = len(triangle)
    lengths = np.linalg.norm(triangle, axis=0)
    aliased, relations = np.zeros(size, bool), []
    rotation, place = np.eye(size), 0
    for column in range(size):
        remainder = abs(triangle[place, place])
        if remainder <= 1e-3 * lengths[column]:
            relation = np.zeros(size)
            relation[column] = 1
            if place:
                earlier = np.flatnonzero(~aliased[:column])
                relation[earlier] = -linalg.solve_triangular(triangle[:place, :place], triangle[:place, place])
            if remainder <= np.abs(relation) @ (resolution * lengths + _DATA_ROUNDING * raw_lengths):
                aliased[column] = True
                relations.append(relation)
                rotation, triangle = linalg.qr_delete(rotation, triangle, place, which="col")  # pyright: ignore[reportAttributeAccessIssue]
                continue
        place += 1
    return Rank(aliased, triangle[:place], np.reshape(relations, (-1, size)).T)
