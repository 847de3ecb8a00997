"""Which columns repeat earlier ones.

Every row is first scaled to unit length. That changes no rank, and keeps a far outlier from
making independent columns look alike.
"""

from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import linalg

from jaxglm.core.backend import Array
from jaxglm.core.matrix import grams_of, packed_grams
from jaxglm.core.rows import Rows, sum_over_tiles
from jaxglm.engine.matrix import TiledMatrix
from jaxglm.engine.programs import Flat, compiled

# A remainder below this share of a column's values is rounding in the data themselves.
_DATA_ROUNDING = 1e-13


class Rank(NamedTuple):
    aliased: np.ndarray
    r_factor: np.ndarray  # of the QR decomposition of the other columns
    relations: np.ndarray  # (columns, aliased): combinations that are zero in every row


def unit_rows(block: np.ndarray) -> np.ndarray:
    """The rows of [1, x] at unit length, from a block of (columns, rows)."""
    design = np.vstack([np.ones(block.shape[1]), block])
    return (design / np.linalg.norm(design, axis=0)).T


def unit_row_gram(matrix: TiledMatrix, used: np.ndarray) -> np.ndarray:
    """The cross-products of `unit_rows`, computed on the devices."""
    tiling, places = matrix.tiling, np.r_[0, 1 + matrix.places]
    weights = tiling.constant(1) if used.all() else tiling.cut(used, tiling.placement.dtype)

    def of_block(turn: int) -> Flat:
        _, n_tiles, device = tiling.chunks[turn]
        return compiled(_block_gram, device)(matrix.row_blocks[turn]._replace(weights=weights[turn]), n_tiles)

    return tiling.sum(of_block)[places][:, places]


def _block_gram(block: Rows, count: Array) -> Flat:
    return Flat.of(sum_over_tiles(_tile_gram, block, count))


def _tile_gram(rows: Rows) -> Array:
    design = jnp.pad(rows.X.astype(jnp.float64), [(1, 0), (0, 0)], constant_values=1)
    squared_lengths = (design * design).sum(axis=0) + (rows.codes is not None)
    return grams_of(packed_grams((rows.weights / squared_lengths)[None], rows._replace(X=design)))[0]


def smallest_remainder(gram: np.ndarray) -> float:
    """The least share of any column's length that the columns before it leave unexplained. Accurate to 1e-7."""
    root, failed = linalg.lapack.dpotrf(gram, lower=True)  # pyright: ignore[reportAttributeAccessIssue]
    return 0.0 if failed else float(np.min(np.diag(root) / np.sqrt(np.diag(gram)), initial=1))


def r_factor_of(blocks: Iterable[np.ndarray], n_columns: int) -> np.ndarray:
    """The square R factor of the QR decomposition of blocks of rows, one block at a time."""
    r_factor = np.zeros((n_columns, n_columns))
    for block in blocks:
        r_factor = np.asarray(np.linalg.qr(np.vstack([r_factor, block]), mode="r"))
    return r_factor


def r_factor_among(r_factor: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The square R factor of some of the columns."""
    return r_factor if len(columns) == len(r_factor) else np.asarray(np.linalg.qr(r_factor[:, columns], mode="r"))


def find_rank(r_factor: np.ndarray, raw_lengths: np.ndarray, resolution: float) -> Rank:
    """Go through the columns in order, as R does, and set aside each that the kept ones reproduce."""
    size = len(r_factor)
    lengths = np.linalg.norm(r_factor, axis=0)
    aliased, relations = np.zeros(size, bool), []
    rotation, place = np.eye(size), 0
    for column in range(size):
        remainder = abs(r_factor[place, place])
        if remainder <= 1e-3 * lengths[column]:
            relation = np.zeros(size)
            relation[column] = 1
            if place:
                earlier = np.flatnonzero(~aliased[:column])
                relation[earlier] = -linalg.solve_triangular(r_factor[:place, :place], r_factor[:place, place])
            if remainder <= np.abs(relation) @ (resolution * lengths + _DATA_ROUNDING * raw_lengths):
                aliased[column] = True
                relations.append(relation)
                rotation, r_factor = linalg.qr_delete(rotation, r_factor, place, which="col")  # pyright: ignore[reportAttributeAccessIssue]
                continue
        place += 1
    return Rank(aliased, r_factor[:place], np.reshape(relations, (-1, size)).T)
