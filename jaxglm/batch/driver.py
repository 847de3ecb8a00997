"""The one driver of every batch: many members of one shape, under `vmap`, in chunks.

Members that it cannot certify are left to `batch.member`, which settles them one at a time.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.core import newton, solver
from jaxglm.core.derivatives import values_per_row
from jaxglm.core.layout import Layout, Rows
from jaxglm.core.screen import is_certain
from jaxglm.model.problem import compiled
from jaxglm.runtime.chunks import Shape
from jaxglm.runtime.threads import parallel_map

_SCORE_STEPS = 8
# Newton steps in the first round, after score steps; and in the second, which starts afresh.
_FIRST_STEPS, _SECOND_STEPS = 2, 20


class Solved(NamedTuple):
    """A row for each member, on standardised columns."""

    params: Any
    cov: Any
    loglik: Any
    certain: Any


class _Settings(NamedTuple):
    free: Any
    tol: Any
    max_iter: Any
    radius: Any
    guide: solver.Guide | None


@dataclass(frozen=True)
class Batch:
    """Each field of `Rows` is either in `shared`, or in what `varying` gives for an array of member numbers."""

    layout: Layout
    shape: Shape
    shared: Mapping[str, Any]
    varying: Callable[[np.ndarray], Mapping[str, Any]]
    free: np.ndarray
    radius: float
    tol: float
    guide: tuple[np.ndarray, np.ndarray]  # parameters and their covariance


def plan_shape(layout: Layout, n_rows: int, n_columns: int, n_members: int, placement: Any) -> Shape:
    return Shape.plan(n_rows, n_columns, n_members, lambda width: values_per_row(layout, width), placement)


def solve(batch: Batch, members: np.ndarray) -> Iterator[tuple[np.ndarray, Solved]]:
    """Yield member numbers and their results, a chunk at a time. Those that never appear are not certain."""
    slow = []
    for numbers, solved in _round(batch, members, batch.tol, _SCORE_STEPS, _FIRST_STEPS):
        slow.append(numbers[~solved.certain])
        yield _certain_part(numbers, solved)
    strict = max(batch.tol / 100, min(batch.tol, 1e-5)) if batch.shape.placement.dtype == np.float64 else batch.tol
    for numbers, solved in _round(batch, np.concatenate(slow), strict, 0, _SECOND_STEPS):
        yield _certain_part(numbers, solved)


def _certain_part(numbers: np.ndarray, solved: Solved) -> tuple[np.ndarray, Solved]:
    return numbers[solved.certain], Solved(*(part[solved.certain] for part in solved))


def _round(
    batch: Batch, members: np.ndarray, tol: float, score_steps: int, max_iter: int
) -> Iterator[tuple[np.ndarray, Solved]]:
    shape, size = batch.shape, len(batch.free)
    placement, spare = shape.placement, batch.layout.n_params(shape.width) - size
    real = placement.dtype.type
    guide = solver.Guide(*(np.pad(part, (0, spare)).astype(real) for part in batch.guide), np.int32(score_steps))
    settings = _Settings(np.pad(batch.free, (0, spare)), real(tol), np.int32(max_iter), real(batch.radius), guide)
    resident = [placement.put((dict(batch.shared), settings), turn) for turn in range(len(placement.devices))]
    kernel = compiled(_solve_chunk, batch.layout)

    def run(turn: int) -> tuple[np.ndarray, Solved]:
        numbers = members[turn * shape.chunk : (turn + 1) * shape.chunk]
        varying = batch.varying(np.resize(numbers, shape.chunk))
        params, cov, loglik, certain = (
            np.asarray(part)[: len(numbers)] for part in kernel(*resident[turn % len(resident)], dict(varying))
        )
        return numbers, Solved(params[:, :size], cov[:, :size, :size], loglik, certain)

    return parallel_map(run, range(-(-len(members) // shape.chunk)))


def _solve_chunk(layout: Layout, shared: dict[str, Any], settings: _Settings, varying: dict[str, Any]) -> Solved:
    def solve_member(own: dict[str, Any]) -> Solved:
        tiles = Rows(**shared, **own)
        found = solver.solve(layout, tiles, settings.free, settings.tol, settings.max_iter, settings.guide)
        certain = is_certain(found, settings.radius, tiles.weights.sum(), tiles.X.dtype)
        return Solved(found.params, found.cov, found.loglik, certain)

    return jax.vmap(solve_member)(varying)
