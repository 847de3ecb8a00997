"""The one driver of every batch: members of one shape, under `vmap`, in chunks, on all cores or devices.

A first round tries a short cut. Those that it cannot certify get a second round of safeguarded Newton
steps, so that they hold up no healthy member. What is left then is for `batch.member`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxglm.batch.kernel import Settings, Solved, Task, solve_chunk
from jaxglm.core import newton
from jaxglm.core.derivatives import values_per_row
from jaxglm.core.layout import Layout, Ties
from jaxglm.core.likelihood import Objective
from jaxglm.design.design import Design
from jaxglm.design.limits import MAX_PARAMETERS
from jaxglm.errors import DataError
from jaxglm.model.basis import Basis
from jaxglm.model.options import Options
from jaxglm.model.structure import centred_columns
from jaxglm.runtime.chunks import Shape
from jaxglm.runtime.matrix import TiledMatrix
from jaxglm.runtime.placement import Placement, compiled
from jaxglm.runtime.threads import parallel_map

#: So few members are fitted singly in less time than a round takes to compile.
FEW_MEMBERS = 8
_MOST_STEPS = 16
_MOST_PENALISED_STEPS = 40
_TOL = 1e-3
_PENALISED_TOL = 1e-5
_ACCURACY = 1e-4


@dataclass(frozen=True)
class Batch:
    """Each field of `Rows` comes from what `varying` gives for an array of member numbers, or else from `shared`."""

    objective: Objective
    design: Design
    shape: Shape
    shared: Mapping[str, Any]
    varying: Callable[[np.ndarray], Mapping[str, Any]]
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
        has_copies = options.cov == "sandwich" and self.design.selection.copies is not None  # too rare to compile
        if has_copies or options.solver not in (None, "newton"):
            return
        by_default = options.tol is None and options.most_steps() >= newton.MAX_ITER
        if by_default and not (self.objective.is_penalised or options.family.has_dispersion):
            accuracy = _ACCURACY if self.loose_tol is None and self.shape.placement.dtype == np.float64 else np.inf
            left = np.ones(members.max(initial=0) + 1, bool)
            for numbers, solved in self._round(members, "short_cut", self.loose_tol or _TOL, accuracy):
                left[numbers] = False
                yield numbers, solved
            members = sift(members[left[members]])
        yield from self._round(members, "newton", options.tol or _PENALISED_TOL * self.objective.is_penalised, np.inf)

    def one_step(self, members: np.ndarray) -> Iterator[tuple[np.ndarray, Solved]]:
        """Like `solve`, for a single full Newton step from `params`."""
        return self._round(members, "one_step", 0, np.inf)

    def padded(self, values: np.ndarray, axes: tuple[int, ...] | None = None) -> np.ndarray:
        """With zeros for the parameters of the padding columns, which come before an added one."""
        layout = self.objective.layout
        size = len(self.objective.free) - layout.slopes_per_column * self.adds_column
        for axis in range(values.ndim) if axes is None else axes:
            values = np.insert(values, [size] * (layout.n_params(self.shape.width) - size), 0, axis)
        return values if values.dtype == bool else values.astype(self.shape.placement.dtype)

    def _settings(self, tol: float, accuracy: float) -> Settings:
        objective, real = self.objective, self.shape.placement.dtype.type
        fields = jax.tree.map(self.padded, {name: getattr(objective, name) for name in ("free", "firth", "shrinkage")})
        ties = objective.ties and Ties(self.padded(objective.ties.matrix), real(objective.ties.intercepts_back))
        centred = centred_columns(self.design)
        most_steps = _MOST_PENALISED_STEPS if objective.is_penalised else _MOST_STEPS
        return Settings(
            fields | {"ties": ties},
            centred[-1:] if self.adds_column else np.pad(centred, (0, self.shape.width - len(centred))),
            real(self.radius),
            real(tol),
            real(accuracy),
            np.int32(min(self.options.most_steps(), most_steps)),
            *jax.tree.map(self.padded, (self.params, self.cov)),
        )

    def _round(
        self, members: np.ndarray, method: Any, tol: float, accuracy: float
    ) -> Iterator[tuple[np.ndarray, Solved]]:
        if len(members) <= FEW_MEMBERS and method != "one_step":
            return iter(())
        shape, placement, settings = self.shape, self.shape.placement, self._settings(tol, accuracy)
        resident = [placement.put((dict(self.shared), settings), turn) for turn in range(len(placement.devices))]
        cov = "observed" if self.loose_tol or method == "one_step" else self.options.cov
        loglik = self.loglik or self.options.family.has_dispersion
        kernel = compiled(
            solve_chunk, Task(self.objective.layout, method, loglik, cov, shape.chunk if "X" in self.shared else 1)
        )
        kept = np.flatnonzero(self.padded(np.ones(len(self.objective.free), bool)))
        kept = slice(len(kept)) if kept[-1] == len(kept) - 1 else kept

        def run(turn: int) -> tuple[np.ndarray, Solved]:
            numbers = members[turn * shape.chunk : (turn + 1) * shape.chunk]
            varying = dict(self.varying(np.resize(numbers, shape.chunk)))
            solved, certain = jax.tree.map(np.asarray, kernel(*resident[turn % len(resident)], varying))
            good = np.flatnonzero(certain[: len(numbers)])
            return numbers[good], solved.among(good, kept)

        return parallel_map(run, range(-(-len(members) // shape.chunk)))


def plan_shape(layout: Layout, n_rows: int, n_columns: int, n_members: int, placement: Placement) -> Shape:
    if (size := layout.n_params(n_columns)) > MAX_PARAMETERS:
        raise DataError(
            f"The model has {size:,} parameters, over the limit of {MAX_PARAMETERS:,} for many fits at once."
        )
    return Shape.plan(n_rows, n_columns, n_members, partial(values_per_row, layout), 8 * size**2, placement)


def shared_fields(
    design: Design, matrix: TiledMatrix, rows: np.ndarray, shape: Shape, layout: Layout, y: Any = None
) -> dict[str, np.ndarray]:
    """The given `rows` of a design, as the fields of a batch. `y` is for those rows."""
    weights, offset, sampling = design.row_weights(), design.row_offsets(), design.row_sampling()
    fields = {
        "X": shape.matrices(matrix.take(rows)),
        "y": shape.vectors(np.zeros(len(rows)) if y is None else y, layout.y_dtype(None)),
        "weights": shape.vectors(np.ones(len(rows)) if weights is None else weights[rows]),
        "offset": shape.vectors(np.zeros(len(rows)) if offset is None else offset[rows]),
    }
    if sampling is not None:
        fields["sampling"] = shape.vectors(sampling[rows])
    if (clusters := design.selection.units()) is not None:
        fields["clusters"] = shape.vectors(np.unique(clusters[rows], return_inverse=True)[1], np.int32)
    return fields


def on_user_scale(solved: Solved, objective: Objective, basis: Basis) -> Solved:
    """For members that share standardised columns."""
    cov = None if solved.cov is None else basis.cov_to_user(objective, solved.cov.T.astype(float)).T
    return solved._replace(params=basis.to_user(objective, solved.params.T.astype(float)).T, cov=cov)
