"""The one driver of every batch: members of one shape, under `vmap`, in chunks, on all cores or devices.

A first round tries a short cut. Those that it cannot certify get a second round of safeguarded Newton
steps, so that they hold up no healthy member. What is left then is for `batch.member`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jaxglm.batch.kernel import Settings, Solved, Task, solve_chunk
from jaxglm.core import newton
from jaxglm.core.derivatives import values_per_row
from jaxglm.core.layout import Layout
from jaxglm.model.options import Options
from jaxglm.runtime.chunks import Shape
from jaxglm.runtime.matrix import TiledMatrix
from jaxglm.runtime.placement import Placement, compiled
from jaxglm.runtime.threads import parallel_map

#: So few members are fitted singly in less time than a round takes to compile.
FEW_MEMBERS = 8
_MOST_STEPS = 16
_TOL = 1e-3
_ACCURACY = 1e-4


@dataclass(frozen=True)
class Batch:
    """Each field of `Rows` comes from what `varying` gives for an array of member numbers, or else from `shared`."""

    layout: Layout
    shape: Shape
    shared: Mapping[str, Any]
    varying: Callable[[np.ndarray], Mapping[str, Any]]
    free: np.ndarray
    options: Options
    radius: float = 1  # of a shared X, which is already standardised
    params: np.ndarray | None = None  # of a fit to similar rows
    cov: np.ndarray | None = None
    adds_column: bool = False
    loglik: bool = True
    #: Given where only the parameters are wanted. Otherwise the covariance must be accurate too.
    loose_tol: float | None = None

    def solve(
        self, members: np.ndarray, sift: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> Iterator[tuple[np.ndarray, Solved]]:
        """Yield the numbers of certain members with their results. `sift` picks those worth a second round."""
        options = self.options
        if options.tol is None and options.max_iter >= newton.MAX_ITER:
            accuracy = _ACCURACY if self.loose_tol is None and self.shape.placement.dtype == np.float64 else np.inf
            left = np.ones(members.max(initial=0) + 1, bool)
            for numbers, solved in self._round(members, "short_cut", self.loose_tol or _TOL, accuracy):
                left[numbers] = False
                yield numbers, solved
            members = sift(members[left[members]])
        yield from self._round(members, "newton", options.tol or 0, np.inf)

    def one_step(self, members: np.ndarray) -> Iterator[tuple[np.ndarray, Solved]]:
        """Like `solve`, for a single full Newton step from `params`."""
        return self._round(members, "one_step", 0, np.inf)

    def padded(self, values: np.ndarray, axes: tuple[int, ...] = (-1,)) -> np.ndarray:
        """With zeros for the parameters of the padding columns, which come before an added one."""
        size = len(self.free) - self.layout.slopes_per_column * self.adds_column
        for axis in axes:
            values = np.insert(values, [size] * (self.layout.n_params(self.shape.width) - size), 0, axis)
        return values if values.dtype == bool else values.astype(self.shape.placement.dtype)

    def _round(
        self, members: np.ndarray, method: Any, tol: float, accuracy: float
    ) -> Iterator[tuple[np.ndarray, Solved]]:
        if len(members) <= FEW_MEMBERS and method != "one_step":
            return iter(())
        shape, placement = self.shape, self.shape.placement
        real = placement.dtype.type
        settings = Settings(
            self.padded(self.free),
            real(self.radius),
            real(tol),
            real(accuracy),
            np.int32(min(self.options.max_iter, _MOST_STEPS)),
            None if self.params is None else self.padded(self.params),
            None if self.cov is None else self.padded(self.cov, (0, 1)),
        )
        resident = [placement.put((dict(self.shared), settings), turn) for turn in range(len(placement.devices))]
        task = Task(self.layout, method, self.loglik, bool(self.free[0]), shape.chunk if "X" in self.shared else 1)
        kernel = compiled(solve_chunk, task)
        kept = np.flatnonzero(self.padded(np.ones(len(self.free), bool)))

        def run(turn: int) -> tuple[np.ndarray, Solved]:
            numbers = members[turn * shape.chunk : (turn + 1) * shape.chunk]
            varying = dict(self.varying(np.resize(numbers, shape.chunk)))
            params, cov, loglik, certain = map(np.asarray, kernel(*resident[turn % len(resident)], varying))
            good = np.flatnonzero(certain[: len(numbers)])
            return numbers[good], Solved(params[good][:, kept], cov[np.ix_(good, kept, kept)], loglik[good], True)

        return parallel_map(run, range(-(-len(members) // shape.chunk)))


def plan_shape(layout: Layout, n_rows: int, n_columns: int, n_members: int, placement: Placement) -> Shape:
    square_matrices = 8 * layout.n_params(n_columns) ** 2
    return Shape.plan(n_rows, n_columns, n_members, partial(values_per_row, layout), square_matrices, placement)


def shared_fields(
    matrix: TiledMatrix, rows: np.ndarray, shape: Shape, weights: Any, offset: Any, y: Any = None
) -> dict[str, np.ndarray]:
    """The given `rows` of a matrix and of its weights and offset, as the fields of a batch. `y` is for those rows."""
    return {
        "X": shape.matrices(matrix.take(rows)),
        "y": shape.vectors(np.zeros(len(rows)) if y is None else y, np.int32),
        "weights": shape.vectors(np.ones(len(rows)) if weights is None else weights[rows]),
        "offset": shape.vectors(np.zeros(len(rows)) if offset is None else offset[rows]),
    }
