"""Arrays that become a problem on an accelerator, without the host looking at each row.

The device checks the response, the weights and the offset as it cuts them into tiles. A stand-in with one row for each
level then goes through the usual reading. Anything unusual, such as a missing value, leaves the whole to that reading,
which has the remedies and the messages.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxglm.core.backend import Array
from jaxglm.core.rows import Rows
from jaxglm.engine import loaded
from jaxglm.engine.data import TiledData
from jaxglm.engine.matrix import chunk_source, take_rows, tiles_of
from jaxglm.engine.model import Model, Totals
from jaxglm.engine.options import Options
from jaxglm.engine.placement import Placement, is_resident
from jaxglm.engine.problem import Problem, settled, warn_of_aliasing, warn_of_response, warn_of_weights
from jaxglm.engine.programs import compiled
from jaxglm.engine.threads import serial_blas
from jaxglm.engine.tiling import Tiling
from jaxglm.errors import DataError
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.reading import from_arrays
from jaxglm.formula.response import Outcome

_SAMPLE_ROWS = 1024
_MOST_LEVELS = 256
# The host reads fewer rows than this sooner than the device's checks compile.
_MANY_ROWS = 2**18


class _Facts(NamedTuple):
    """About the rows of positive weight."""

    lowest: Any  # response
    highest: Any
    n_fractional: Any  # responses
    n_fractional_weights: Any
    n_faulty: Any  # rows, of any weight, with a value that is not finite or a negative weight
    n_used: Any
    weight: Any


@serial_blas
def resident_problem(X: Any, y: Any, intercept: bool, options: Options) -> Problem | None:
    """Return the problem, having warned of its data, or None if it has to be read on the host."""
    given = Rows(y=y, weights=options.weights, offset=options.offset)
    if not _suits(X, given, options):
        return None
    try:
        return _read(X, given, intercept, options)
    except DataError:  # its message may describe the stand-in
        return None


def _suits(X: Any, given: Rows, options: Options) -> bool:
    def is_plain(array: Any, n_axes: int) -> bool:
        is_array = type(array) is np.ndarray or isinstance(array, jax.Array)
        return is_array and array.ndim == n_axes and array.dtype.kind in "biuf" and len(array) == len(X)

    has_others = options.other_formulas or options.cluster is not None or options.sampling_weights is not None
    if (
        has_others
        or options.has_exposure
        or not (is_plain(X, 2) and all(is_plain(part, 1) for part in given if part is not None) and X.size)
    ):
        return False
    on_cpu = Placement.choose(options.dtype, options.devices, near=X).on_cpu
    return not on_cpu and (is_resident(given.y) or len(X) >= _MANY_ROWS)


def _read(X: Array, given: Rows, intercept: bool, options: Options) -> Problem | None:
    numeric = options.family.numeric
    sample = np.unique(take_rows(given.y, np.linspace(0, len(X) - 1, _SAMPLE_ROWS).astype(int)))
    design = _stand_in(X, np.arange(2), intercept, options)[0].design
    n_levels = 2 if numeric else len(sample)
    if n_levels > _MOST_LEVELS:
        return None
    tiling = loaded.tiling_for(design, X, n_levels, options)
    vectors, facts = _tiled(given, tiling)
    lowest, span = facts.lowest, facts.highest - facts.lowest
    are_codes = not facts.n_fractional and span < _MOST_LEVELS and abs(lowest) < 2**31
    if facts.n_faulty or not facts.n_used or not (numeric or are_codes):
        return None

    values = np.array([lowest, facts.highest]) if numeric else lowest + np.arange(span + 1)
    frame, outcome = _stand_in(X, values.astype(given.y.dtype), intercept, options)
    response, codes = outcome.settle(frame.selection.used(), options.needs, options.levels, options.reference)
    table = None if numeric else np.resize(codes, _MOST_LEVELS).astype(np.int32)

    def coded(turn: int) -> Rows:
        program = compiled(_coded, tiling.chunks[turn].device, tiling.placement.dtype)
        return vectors[turn]._replace(y=program(vectors[turn].y, lowest, table))

    blocks, used = list(tiling.map(coded)), np.broadcast_to(True, len(X))
    if facts.n_used < len(X):
        used = np.concatenate(list(tiling.map(lambda turn: _used(tiling, turn, blocks[turn]))))
    first_step = loaded.standardised(design, X, used, n_levels, options)
    if len(first_step[2].not_finite):
        return None
    matrix = loaded.conditioned(design, X, used, n_levels, options, first_step)
    data = TiledData(matrix.matrix, blocks)
    totals = Totals(facts.weight, facts.weight, 0, None if given.weights is None else int(facts.n_used))
    own = replace(settled(options, design, response), devices=tiling.placement.devices)
    model = Model(design, response, matrix.aliasing, own, totals)
    if not data.summary(model.form).counts.all():
        return None
    warn_of_response(response, np.array([facts.n_fractional > 0]) / 2, own)
    warn_of_aliasing(design, model.aliasing)
    warn_of_weights(facts.n_fractional_weights > 0)
    return Problem(model, None, matrix, data)


def _stand_in(X: Array, values: np.ndarray, intercept: bool, options: Options) -> tuple[ModelFrame, Outcome]:
    """Read a table that has one row for each of these responses."""
    request = replace(options.request, weights=None, offset=None if options.offset is None else np.zeros(len(values)))
    return from_arrays(np.zeros((len(values), X.shape[1])), values, intercept, request)[:2]


def _tiled(given: Rows, tiling: Tiling) -> tuple[list[Rows], _Facts]:
    def of_chunk(turn: int) -> tuple[Rows, np.ndarray]:
        chunk = tiling.chunks[turn]
        sources = [None if part is None else chunk_source(part, chunk, tiling.capacity) for part in given[1:4]]
        cut = compiled(_checked_tiles, chunk.device, tiling.tiles_per_block, tiling.length, tiling.placement.dtype)
        block, facts = cut(chunk.size, *sources)
        return block, np.asarray(facts)

    blocks, facts = zip(*tiling.map(of_chunk), strict=True)
    lowest, highest, *counts = np.transpose(facts)
    return list(blocks), _Facts(lowest.min(), highest.max(), *np.sum(counts, axis=1))


def _checked_tiles(
    n_tiles: int, length: int, dtype: DTypeLike, size: Array, *sources: tuple[jax.Array, Array] | None
) -> tuple[Rows, jax.Array]:
    """The tiles of the response, the weights and the offset, and their `_Facts` as a vector."""
    real = (jnp.arange(n_tiles * length) < size).reshape(n_tiles, length)
    y, weights, offset = (
        real * default if source is None else jnp.where(real, tiles_of(*source, n_tiles, length).astype(float), 0)
        for source, default in zip(sources, (0.0, 1.0, 0.0), strict=True)
    )
    used = weights > 0
    facts = _Facts(
        jnp.where(used, y, jnp.inf).min(),
        jnp.where(used, y, -jnp.inf).max(),
        (used & (y != jnp.rint(y))).sum(),
        (jnp.abs(weights - jnp.rint(weights)) > 1e-12 * weights).sum(),
        (~(jnp.isfinite(y + weights + offset) & (weights >= 0) & (used | (y >= 0)))).sum(),
        used.sum(),
        weights.sum(),
    )
    own_weights, own_offset = (
        None if source is None else part.astype(dtype)
        for source, part in zip(sources[1:], (weights, offset), strict=True)
    )
    return Rows(y=jnp.where(used, y, 0), weights=own_weights, offset=own_offset), jnp.array(facts)


def _coded(dtype: DTypeLike, y: jax.Array, lowest: Array, codes: jax.Array | None) -> jax.Array:
    return y.astype(dtype) if codes is None else codes.at[jnp.maximum(y - lowest, 0).astype(np.int32)].get(mode="clip")


def _used(tiling: Tiling, turn: int, block: Rows) -> np.ndarray:
    chunk = tiling.chunks[turn]
    return np.asarray(compiled(_is_positive, chunk.device)(block.weights)).ravel()[: chunk.size]


def _is_positive(weights: jax.Array) -> jax.Array:
    return weights > 0
