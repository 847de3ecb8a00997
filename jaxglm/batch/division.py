"""Members that each own some rows of one design: groups, and the data sets of a stack."""

from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import compress
from typing import Any

import numpy as np

from jaxglm.batch import driver
from jaxglm.batch.member import member_model
from jaxglm.batch.results import TOO_FEW, Results
from jaxglm.design.design import Design
from jaxglm.design.response import Response
from jaxglm.model.model import Model
from jaxglm.model.options import Options
from jaxglm.model.structure import Structure
from jaxglm.runtime.chunks import Shape
from jaxglm.runtime.placement import Placement

# On a CPU, larger members are quicker as single fits, which spread their rows over the cores.
_MOST_CPU_ROWS = 2**14
# Padding this many rows takes about a tenth of a second; another bucket takes seconds to compile.
_CHEAP_PADDING = 2**21
# A further number of levels means a further program, which must pay for its compilation.
_LEAST_WITH_FEWER_LEVELS = 200


@dataclass(frozen=True)
class Division:
    design: Design
    response: Response
    X: np.ndarray  # on the user's scale
    member_of: np.ndarray  # for each row of the design
    n_members: int
    options: Options
    aliased: np.ndarray

    @cached_property
    def _weights(self) -> np.ndarray | None:
        return self.design.row_weights()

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
        cells += self.response.y if self.response.levels else 0
        weights = None if self._weights is None else self.design.selection.frequencies()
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
        if not self.options.is_robust or (clusters := self.design.selection.units()) is None:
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

    def model(self, number: int, table_rows: np.ndarray | None = None) -> Model:
        rows = self._order[self._bounds[number] : self._bounds[number + 1]]
        weights = self.design.selection.weights
        if table_rows is None:
            source = self.design.selection.source
            table_rows = np.unique(rows if source is None else source[rows])
        design = self.design.subset(rows, None if weights is None else weights[rows], table_rows)
        outcome, reference = (
            self.response.outcome(self.response.y[rows]),
            self.response.reference_for(self.options.needs),
        )
        return member_model(design, outcome, self.X[rows], self.options, self.aliased, reference)

    def fit(self, results: Results, first: int = 0) -> None:
        """Member 0 is number `first` among the `results`."""
        placement = Placement.choose(self.options.dtype, self.options.devices)
        present, sizes = self._counts > 0, np.diff(self._bounds)
        n_present = present.sum(axis=1)
        enough, needs = n_present >= min(2, present.shape[1]), self.options.needs
        results.mark(first + np.flatnonzero(~enough), TOO_FEW)
        suitable = enough & (present[:, 0] | (not needs.slopes_per_level))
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
        results.settle(lambda number: self.model(number - first), first + np.arange(self.n_members))

    def _fit_bucket(
        self, results: Results, first: int, members: np.ndarray, n_levels: int, placement: Placement
    ) -> None:
        design, levels = self.design, self.response.model_levels

        @cache
        def structure_of(pattern: tuple[bool, ...]) -> Structure:
            return Structure.of(design, list(compress(levels, pattern)), self.options)

        structure = structure_of(tuple(self._counts[members[0]] > 0))
        layout, longest = structure.layout, int(np.diff(self._bounds)[members].max())
        shape = driver.plan_shape(layout, longest, self.X.shape[1], len(members), placement)
        others = {"offset": design.row_offsets(), "sampling": design.row_sampling(), "clusters": self._clusters}
        others = {name: values for name, values in others.items() if values is not None}
        fields = partial(self._fields, shape, layout.y_dtype(None), others, n_levels < len(levels))
        objective = structure.objective(self.aliased, np.ones(len(self.aliased)))
        batch = driver.Batch(objective, design, shape, {"offset": shape.vectors(np.zeros(0))}, fields, self.options)
        for numbers, solved in batch.solve(members):
            present = self._counts[numbers] > 0
            for pattern in present[:1] if present.all() else np.unique(present, axis=0):
                alike = (present == pattern).all(axis=1)
                names = structure_of(tuple(pattern)).names
                results.keep(first + numbers[alike], names, solved.among(alike, structure.reported))

    def _fields(
        self, shape: Shape, y_dtype: Any, others: dict[str, np.ndarray], recode: bool, numbers: np.ndarray
    ) -> dict[str, Any]:
        """Padding repeats a member's last row, at weight zero."""
        positions = self._bounds[numbers, None] + np.arange(shape.n_rows)
        ends = self._bounds[numbers + 1, None]
        rows, real = self._order[np.minimum(positions, ends - 1)], positions < ends
        y = self.response.y[rows]
        if recode:
            y = np.take_along_axis((self._counts[numbers] > 0).cumsum(axis=1) - 1, y, axis=1)
        X = self.X.T.take(rows, axis=1).swapaxes(0, 1) if self.X.flags.f_contiguous else self.X[rows].swapaxes(1, 2)
        weights = shape.vectors(real, bool) if self._weights is None else shape.vectors(real * self._weights[rows])
        fields = {
            name: shape.vectors(values[rows], np.int32 if name == "clusters" else None)
            for name, values in others.items()
        }
        return fields | {"X": shape.matrices(X), "y": shape.vectors(y, y_dtype), "weights": weights}


def _by_size(members: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    """Buckets of members of similar size, so that a huge one does not pad the rest."""
    buckets: list[np.ndarray] = []
    while len(members):
        is_similar = 3 * sizes[members] >= sizes[members].max()
        similar, members = members[is_similar], members[~is_similar]
        joins_last = buckets and (sizes[buckets[-1]].max() - sizes[similar]).sum() <= _CHEAP_PADDING
        buckets.append(np.union1d(buckets.pop(), similar) if joins_last else similar)
    return buckets
