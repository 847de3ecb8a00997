"""The driver of every batch: members of one shape, under `vmap`, in chunks, on all cores or devices.

A first round takes cheap quasi-Newton steps. Members that it cannot certify are searched for common separation, and
what remains of those that have it is a batch of its own. The others get a second round of safeguarded Newton steps, so
that they hold up no healthy member. Whatever is left then is fitted singly.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxglm.core import newton
from jaxglm.core.backend import Array
from jaxglm.core.derivatives import values_per_row
from jaxglm.core.form import ModelForm
from jaxglm.core.rows import Rows
from jaxglm.core.solution import Status
from jaxglm.core.spec import ConstraintMatrix, ModelSpec
from jaxglm.core.standardiser import Standardiser
from jaxglm.engine.batch.kernel import MemberFits, Method, Round, Settings, solve_chunk
from jaxglm.engine.batch.reduced import Reducer
from jaxglm.engine.matrix import TiledMatrix
from jaxglm.engine.options import Options
from jaxglm.engine.placement import Placement, cpu_count, put
from jaxglm.engine.programs import compiled
from jaxglm.engine.separation.reduction import Limit, is_reducible
from jaxglm.engine.threads import parallel_map
from jaxglm.engine.tiling import Tiling
from jaxglm.errors import DataError
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.limits import MAX_PARAMETERS

#: The numbers of some members, and their fits.
Solved = tuple[np.ndarray, MemberFits]

#: So few members are fitted singly in less time than a round takes to compile.
FEW_MEMBERS = 8
# From this share of failures, it is quicker to search all members for separation than to try them first.
_COMMON = 0.05
_COUNTED_ROWS = 2**18
_MOST_STEPS = 16
_MOST_PENALISED_STEPS = 40
_TOL = 1e-3
_PENALISED_TOL = 1e-5
_ACCURACY = 1e-4
# One call runs on an accelerator while the next is sent. More would only hold its memory.
_CALLS_IN_FLIGHT = 2


@dataclass(frozen=True)
class Batch:
    """Each field of a member's rows comes from what `own_rows` gives for an array of member numbers, or from `shared`.

    While `own_rows` runs, JAX's default device is the one that will fit those members.
    """

    spec: ModelSpec
    frame: ModelFrame
    tiling: Tiling
    shared: Rows
    own_rows: Callable[[np.ndarray], Rows]
    options: Options
    radius: float = 1  # of a shared X, which is already standardised
    params: np.ndarray | None = None  # of a fit to similar rows
    cov: np.ndarray | None = None
    own_params: Callable[[np.ndarray], np.ndarray] | None = None  # the same, as (members, parameters)
    adds_column: bool = False  # the last column of the spec is each member's own
    wants_loglik: bool = True
    #: Given where only the parameters are wanted. Otherwise the covariance must be accurate too.
    loose_tol: float | None = None
    own_free: Callable[[np.ndarray], np.ndarray] | None = None  # in place of the spec's, as (members, parameters)
    reducer: Reducer | None = None

    def solve(self, members: np.ndarray, sift: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Iterator[Solved]:
        """Yield the members that are certain. `sift` picks those that are worth a second round."""
        options, is_penalised = self.options, self.spec.is_penalised
        has_copies = options.cov == "sandwich" and self.frame.selection.copies is not None  # too rare to compile
        if has_copies or options.solver not in (None, "newton"):
            return
        by_default = options.tol is None and options.most_steps() >= newton.MAX_ITER
        is_quick = by_default and not (is_penalised or options.family.has_dispersion)
        tol = options.tol or _PENALISED_TOL * is_penalised
        accuracy = _ACCURACY if self.loose_tol is None and self.tiling.placement.dtype == np.float64 else np.inf
        first = ("quasi_newton", self.loose_tol or _TOL, accuracy) if is_quick else ("newton", tol, np.inf)
        reducer = self.reducer if is_reducible(self.spec) and len(members) > FEW_MEMBERS else None
        left = np.ones(members.max(initial=0) + 1, bool)

        def noted(solved: Iterator[Solved]) -> Iterator[Solved]:
            for numbers, fits in solved:
                left[numbers] = False
                yield numbers, fits

        # A separated member holds up its whole chunk, so the round stops as soon as they are seen to be common.
        untried = None if reducer is None else [members] if reducer.comes_first else []
        if not untried:
            yield from noted(self._round(members, *first, untried))
        if reducer is not None and (untried or left[members].sum() > FEW_MEMBERS):
            limits = self._limits(reducer, members[left[members]])
            left[list(limits)] = False
            yield from self._solve_reduced(reducer, limits)
            if untried:
                waiting = np.sort(np.concatenate(untried))
                yield from noted(self._round(waiting[left[waiting]], *first))
        if is_quick:
            yield from self._round(sift(members[left[members]]), "newton", tol, np.inf)

    def _limits(self, reducer: Reducer, members: np.ndarray) -> dict[int, Limit]:
        size = self.tiling.members_per_call
        if not len(reducer.reduction.sets):
            return {}

        def responses(numbers: np.ndarray) -> Rows:
            own = (reducer.responses or self.own_rows)(numbers)
            return Rows(y=own.y, weights=own.weights)

        def of_chunks(start: int) -> dict[int, Limit]:
            numbers = members[start : start + step]
            numbers = np.resize(numbers, (-(-len(numbers) // size), size))
            with jax.default_device(self.tiling.placement.devices[0]):
                own = jax.tree.map(lambda *parts: np.concatenate(parts), *map(responses, numbers))
            return reducer.limits(numbers.ravel(), self.shared.overlaid(own))

        step = size * max(_COUNTED_ROWS // (size * self.tiling.capacity), 1)
        chunks = parallel_map(of_chunks, range(0, len(members), step))
        return {number: limit for found in chunks for number, limit in found.items()}

    def _solve_reduced(self, reducer: Reducer, limits: dict[int, Limit]) -> Iterator[Solved]:
        def limits_of(numbers: np.ndarray) -> list[Limit]:
            return [limits[number] for number in numbers.tolist()]

        def own_rows(numbers: np.ndarray) -> Rows:
            return reducer.remaining(numbers, limits_of(numbers), self.shared, self.own_rows(numbers))

        def own_free(numbers: np.ndarray) -> np.ndarray:
            return np.array([limit.free for limit in limits_of(numbers)], bool).reshape(-1, len(self.spec.free))

        batch = replace(self, own_rows=own_rows, own_free=None if reducer.drops_columns else own_free, reducer=None)
        for numbers, fits in batch.solve(np.array(list(limits), int)):
            # A further column that has lost all its rows would be a direction that the limit lacks.
            whole = (fits.estimated == own_free(numbers)).all(axis=1)
            yield numbers[whole], reducer.in_limits(limits_of(numbers[whole]), fits.of_members(whole))

    def one_step(self, members: np.ndarray) -> Iterator[Solved]:
        """Like `solve`, for a single full Newton step from the given parameters."""
        return self._round(members, "one_step", 0, np.inf)

    def _round(
        self, members: np.ndarray, method: Method, tol: float, accuracy: float, untried: list[np.ndarray] | None = None
    ) -> Iterator[Solved]:
        """Given a list, it stops once many members have failed, and puts those that it has not tried there."""
        if len(members) <= FEW_MEMBERS and method != "one_step":
            return iter(())
        placement, size = self.tiling.placement, self.tiling.members_per_call
        cov = "observed" if self.loose_tol or method == "one_step" else self.options.cov
        wants_loglik = self.wants_loglik or self.options.family.has_dispersion
        round_ = Round(method, wants_loglik, cov, 1 if self.shared.X is None else size)
        n_calls, shared = -(-len(members) // size), (self.shared, self._settings(tol, accuracy))
        resident = {device: put(shared, device) for device in placement.devices[:n_calls]}
        room = {
            device: threading.Semaphore(cpu_count() + 1 if placement.on_cpu else _CALLS_IN_FLIGHT)
            for device in resident
        }
        kept = np.flatnonzero(self._padded(np.ones(len(self.spec.free), bool)))
        kept = slice(len(kept)) if kept[-1] == len(kept) - 1 else kept

        failures = [0, 0]  # of those tried

        def run(turn: int) -> Solved | None:
            numbers, device = members[turn * size : (turn + 1) * size], placement.device(turn)
            if untried is not None and failures[0] > max(FEW_MEMBERS, _COMMON * failures[1]):
                return untried.append(numbers)
            filled = np.resize(numbers, size)
            with jax.default_device(device):
                own = self.own_rows(filled)
            starts = None if self.own_params is None else self._padded(self.own_params(filled), axes=(1,))
            free = () if self.own_free is None else (self._padded(self.own_free(filled), axes=(1,)),)
            with room[device]:
                flat = compiled(solve_chunk, device, round_)(*resident[device], own, starts, *free)
                fits: MemberFits = flat.record(np.asarray(flat.values)[: len(numbers)])
            certain = np.isin(fits.solution.status, (Status.OK, Status.CROSSING))
            failures[:] = failures[0] + int((~certain).sum()), failures[1] + len(numbers)
            fits = fits._replace(estimated=fits.estimated > 0).of_params(kept)
            return (numbers, fits) if certain.all() else (numbers[certain], fits.of_members(certain))

        return filter(None, parallel_map(run, range(n_calls)))

    def _settings(self, tol: float, accuracy: float) -> Settings:
        spec, real = self.spec, self.tiling.placement.dtype.type
        free, firth, shrinkage, params, cov = jax.tree.map(
            self._padded, (spec.free, spec.firth, spec.shrinkage, self.params, self.cov)
        )
        n_shared = len(spec.centred) - self.adds_column
        centred = np.insert(spec.centred, [n_shared] * (self.tiling.width - n_shared), False)
        constraints = spec.constraints and ConstraintMatrix(
            self._padded(spec.constraints.matrix), spec.constraints.intercepts_back.astype(real)
        )
        most_steps = min(self.options.most_steps(), _MOST_PENALISED_STEPS if spec.is_penalised else _MOST_STEPS)
        radius, tolerance, last_change = (np.array(value, real) for value in (self.radius, tol, accuracy))
        padded = ModelSpec(spec.form, free, centred, constraints, firth, shrinkage)
        return Settings(padded, radius, tolerance, last_change, np.array(most_steps, np.int32), params, cov)

    def _padded(self, values: Array, axes: tuple[int, ...] | None = None) -> Any:
        """With zeros for the parameters of the padding columns, which come before an added one."""
        form = self.spec.form
        size = len(self.spec.free) - form.slopes_per_column * self.adds_column
        for axis in range(values.ndim) if axes is None else axes:
            values = np.insert(values, [size] * (form.n_params(self.tiling.width) - size), 0, axis)
        return values if values.dtype == bool else values.astype(self.tiling.placement.dtype)


def member_tiling(form: ModelForm, n_rows: int, n_columns: int, n_members: int, placement: Placement) -> Tiling:
    if (size := form.n_params(n_columns)) > MAX_PARAMETERS:
        raise DataError(
            f"The model has {size:,} parameters, over the limit of {MAX_PARAMETERS:,} for many fits at once."
        )
    return Tiling.of_members(n_rows, n_columns, partial(values_per_row, form), placement, 8 * size**2, n_members)


def shared_rows(
    frame: ModelFrame, matrix: TiledMatrix, rows: np.ndarray, tiling: Tiling, form: ModelForm, y: Array | None = None
) -> Rows:
    """The given `rows` of a frame, in the tiles of a batch. `y` is for those rows."""
    weights, offset, sampling = frame.row_weights(), frame.row_offsets(), frame.row_sampling()
    units = frame.selection.units()
    return Rows(
        X=tiling.matrices(matrix.take(rows)),
        y=tiling.vectors(np.zeros(len(rows)) if y is None else np.asarray(y), form.y_dtype(None)),
        weights=tiling.vectors(np.ones(len(rows)) if weights is None else weights[rows]),
        offset=tiling.vectors(np.zeros(len(rows)) if offset is None else offset[rows]),
        sampling=None if sampling is None else tiling.vectors(sampling[rows]),
        clusters=None if units is None else tiling.vectors(np.unique(units[rows], return_inverse=True)[1], np.int32),
    )


def on_user_scale(fits: MemberFits, spec: ModelSpec, standardiser: Standardiser) -> MemberFits:
    """For members that share standardised columns."""
    found = fits.solution
    cov = None if found.cov is None else standardiser.cov_to_user(spec, found.cov.T).T
    return fits._replace(solution=found._replace(params=standardiser.to_user(spec, found.params.T).T, cov=cov))
