"""Members that each own some rows of one design: groups, and the data sets of a stack."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import compress

import jax
import numpy as np

from jaxglm.core.form import ModelForm
from jaxglm.core.rows import Rows
from jaxglm.core.solution import Status
from jaxglm.core.standardiser import Standardiser
from jaxglm.core.structure import Structure
from jaxglm.engine import standardising
from jaxglm.engine.batch import driver
from jaxglm.engine.batch.member import member_problem
from jaxglm.engine.batch.reduced import Reducer
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.batch.shared import SharedModel
from jaxglm.engine.loaded import aliasing_of
from jaxglm.engine.options import Options
from jaxglm.engine.placement import Placement
from jaxglm.engine.problem import Problem
from jaxglm.engine.structure import structure_of
from jaxglm.engine.tiling import Tiling
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.response import Response

# On a CPU, larger members are quicker as single fits, which spread their rows over the cores.
_MOST_CPU_ROWS = 2**14
# Padding this many rows takes about a tenth of a second; another bucket takes seconds to compile.
_CHEAP_PADDING = 2**21
# A further number of levels means a further program, which must pay for its compilation.
_LEAST_WITH_FEWER_LEVELS = 200


@dataclass(frozen=True)
class GroupedData:
    shared: SharedModel
    frame: ModelFrame
    X: np.ndarray  # on the user's scale
    y: np.ndarray
    member_of: np.ndarray  # for each row of the frame
    n_members: int

    @property
    def response(self) -> Response:
        return self.shared.level_sets[0].response

    @property
    def options(self) -> Options:
        return self.shared.options

    @cached_property
    def _weights(self) -> np.ndarray | None:
        return self.frame.row_weights()

    @cached_property
    def _order(self) -> np.ndarray:
        """The rows used, member by member."""
        rows = np.arange(len(self.X)) if self._weights is None else np.flatnonzero(self._weights)
        members = self.member_of if self._weights is None else self.member_of[rows]
        in_order = (members[1:] >= members[:-1]).all()
        return rows if in_order else rows[np.argsort(members.astype(np.min_scalar_type(self.n_members)), kind="stable")]

    @cached_property
    def _counts(self) -> np.ndarray:
        """The frequency of each level, as (members, levels)."""
        n_levels = len(self.response.levels) or 1
        cells = np.multiply(self.member_of, n_levels, dtype=np.intp)
        cells += self.y if self.response.levels else 0
        weights = None if self._weights is None else self.frame.selection.frequencies()
        return np.bincount(cells, weights, self.n_members * n_levels).reshape(-1, n_levels).astype(np.float64)

    @cached_property
    def _bounds(self) -> np.ndarray:
        sizes = (
            self.nobs if self._weights is None else np.bincount(self.member_of[self._order], minlength=self.n_members)
        )
        return np.r_[0, sizes.cumsum()].astype(int)

    @cached_property
    def _clusters(self) -> np.ndarray | None:
        """For each row, a code that counts from 0 within its member."""
        if not self.options.is_robust or (clusters := self.frame.selection.units()) is None:
            return None
        members, codes = self.member_of[self._order].astype(np.int64), np.zeros(len(clusters), np.int32)
        serial = np.unique(members * (clusters.max() + 1) + clusters[self._order], return_inverse=True)[1]
        lowest = np.full(self.n_members, len(serial))
        np.minimum.at(lowest, members, serial)
        codes[self._order] = serial - lowest[members]
        return codes

    @property
    def nobs(self) -> np.ndarray:
        return self._counts.sum(axis=1)

    def problem(self, number: int, table_rows: np.ndarray | None = None) -> Problem:
        """One member by itself. Its table is `table_rows` of the whole one, by default just those that it uses."""
        rows, selection = self._order[self._bounds[number] : self._bounds[number + 1]], self.frame.selection
        if table_rows is None:
            table_rows = np.unique(rows if selection.source is None else selection.source[rows])
        frame = self.frame.subset(rows, None if selection.weights is None else selection.weights[rows], table_rows)
        outcome, reference = self.response.outcome(self.y[rows]), self.response.reference_for(self.options.needs)
        return member_problem(frame, outcome, self.X[rows], self.options, self.shared.aliasing.aliased, reference)

    def without(self, columns: np.ndarray) -> "GroupedData":
        """With zeros in these columns."""
        X = np.where(columns, 0, self.X)
        if self.shared.members == "groups":
            aliasing = aliasing_of(self.frame, X, self.options)
        else:
            aliasing = replace(self.shared.aliasing, aliased=columns)
        return replace(self, X=X, shared=replace(self.shared, aliasing=aliasing))

    def fit(self, results: BatchResults, first: int = 0) -> None:
        """Member 0 is number `first` among the `results`."""
        placement = Placement.choose(self.options.dtype, self.options.devices)
        present, sizes = self._counts > 0, np.diff(self._bounds)
        n_present = present.sum(axis=1)
        enough, needs = n_present >= min(2, present.shape[1]), self.options.needs
        results.mark(first + np.flatnonzero(~enough), Status.TOO_FEW)
        suitable = enough & (present[:, 0] | (not needs.slopes_per_level)) & (not self.options.needs_single_fits)
        if self.options.spacing:
            suitable &= present.all(axis=1)
        elif needs.spaced_by:
            suitable &= np.count_nonzero(np.diff(present, axis=1, prepend=False, append=False), axis=1) == 2
        if self._clusters is not None:
            suitable &= np.bincount(self.member_of[self._order], self._clusters[self._order], self.n_members) > 0
        if placement.on_cpu:
            suitable &= sizes <= _MOST_CPU_ROWS
        for n_levels in np.unique(n_present[suitable]).tolist():
            members = np.flatnonzero(suitable & (n_present == n_levels))
            if n_levels == present.shape[1] or len(members) >= _LEAST_WITH_FEWER_LEVELS:
                for bucket in _by_size(members, sizes):
                    self._fit_bucket(results, first, bucket, n_levels, placement)
        results.fit_singly(lambda number: self.problem(number - first), first + np.arange(self.n_members))

    def _fit_bucket(
        self, results: BatchResults, first: int, members: np.ndarray, n_levels: int, placement: Placement
    ) -> None:
        frame, levels = self.frame, self.response.model_levels

        @cache
        def structure_with(present: tuple[bool, ...]) -> Structure:
            return structure_of(frame.design, list(compress(levels, present)), self.options)

        structure = structure_with(tuple(self._counts[members[0]] > 0))
        n_rows = _padded_size(np.diff(self._bounds)[members])
        tiling = driver.member_tiling(structure.form, n_rows, self.X.shape[1], len(members), placement)
        others = Rows(offset=frame.row_offsets(), sampling=frame.row_sampling(), clusters=self._clusters)
        own_rows = partial(self._own_rows, tiling, structure.form, others)
        spec = structure.spec(self.options.penalty, self.shared.aliasing.aliased)
        reducer = Reducer(
            spec,
            self.options,
            tiling,
            lambda: self._columns,
            lambda numbers: self._rows(tiling, numbers)[0],
            lambda numbers: self._responses(tiling, structure.form, numbers, *self._rows(tiling, numbers)),
        )
        shared = Rows(offset=tiling.vectors(np.zeros(0)))
        batch = driver.Batch(spec, frame, tiling, shared, own_rows, self.options, reducer=reducer)
        for numbers, fits in batch.solve(members):
            present, fits = self._counts[numbers] > 0, fits.of_params(structure.reported)
            for pattern in present[:1] if present.all() else np.unique(present, axis=0):
                alike = (present == pattern).all(axis=1)
                results.keep(first + numbers[alike], structure_with(tuple(pattern)).names, fits.of_members(alike))

    @cached_property
    def _columns(self) -> tuple[Standardiser, np.ndarray, np.ndarray]:
        used = self.frame.selection.used()
        standardiser = standardising.from_sample(self.X, used, self.shared.level_sets[0].structure.centred)[0]
        return standardiser, standardiser.standardise(np.ascontiguousarray(self.X.T)), used

    def _rows(self, tiling: Tiling, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The members' rows, and which are real. Padding repeats a member's last row."""
        positions, ends = self._bounds[numbers, None] + np.arange(tiling.n_rows), self._bounds[numbers + 1, None]
        return self._order[np.minimum(positions, ends - 1)], positions < ends

    def _responses(
        self, tiling: Tiling, form: ModelForm, numbers: np.ndarray, rows: np.ndarray, real: np.ndarray
    ) -> Rows:
        y = self.y[rows]
        if form.n_levels < len(self.response.levels):
            y = np.take_along_axis((self._counts[numbers] > 0).cumsum(axis=1) - 1, y, axis=1)
        weights = tiling.vectors(real, bool) if self._weights is None else tiling.vectors(real * self._weights[rows])
        return Rows(y=tiling.vectors(y, form.y_dtype(None)), weights=weights)

    def _own_rows(self, tiling: Tiling, form: ModelForm, others: Rows, numbers: np.ndarray) -> Rows:
        rows, real = self._rows(tiling, numbers)
        X = self.X.T.take(rows, axis=1).swapaxes(0, 1) if self.X.flags.f_contiguous else self.X[rows].swapaxes(1, 2)
        own = jax.tree.map(
            lambda part: tiling.vectors(part[rows], np.int32 if part.dtype.kind == "i" else None), others
        )
        return own.overlaid(self._responses(tiling, form, numbers, rows, real))._replace(X=tiling.matrices(X))


def _by_size(members: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    """Buckets of members of similar size, so that a huge one does not pad the rest."""
    buckets, ceilings = [], _ceiling(sizes)
    for ceiling in np.unique(ceilings[members])[::-1]:
        similar = members[ceilings[members] == ceiling]
        has_program = buckets and len(buckets[-1]) > driver.FEW_MEMBERS
        joins_last = has_program and (ceilings[buckets[-1]].max() - ceiling) * len(similar) <= _CHEAP_PADDING
        buckets.append(np.union1d(buckets.pop(), similar) if joins_last else similar)
    return buckets


def _padded_size(sizes: np.ndarray) -> int:
    """Ragged members are padded to a ceiling where that is cheap, so that other data use the same program."""
    longest, ceiling = int(sizes.max()), int(_ceiling(sizes.max()))
    return ceiling if 2 * sizes.min() < longest and (ceiling - longest) * len(sizes) <= _CHEAP_PADDING else longest


def _ceiling(sizes: np.ndarray) -> np.ndarray:
    """The next of 32, 128, 512 and so on."""
    return 2 * 4 ** np.ceil(np.log2(np.maximum(sizes, 32) / 2) / 2).astype(int)
