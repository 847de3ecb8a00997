"""Common separation, settled by counting: a set of rows that all have an extreme response.

Such rows are predicted perfectly in the limit. Without them another set may be like that, so the count is repeated.
If the rest then has a finite and unique maximum, with one coefficient fixed for each direction that was found, those
directions span the whole recession cone, and the answer is exact. A set that has no rows at all gives a direction
that nothing constrains.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg

from jaxglm.core.families.base import against_all
from jaxglm.core.rows import Rows
from jaxglm.core.spec import ModelSpec
from jaxglm.core.standardiser import Standardiser
from jaxglm.engine.separation.constraints import SeparationConstraints, is_single_peaked, score_matrix
from jaxglm.engine.separation.recession import RecessionCone
from jaxglm.engine.separation.row_sets import Membership, RowSets

#: By bytes per value: the relative error of a direction.
_PRECISION = {8: 1e-10, 4: 1e-5}


def is_reducible(spec: ModelSpec) -> bool:
    return spec.may_separate and not spec.form.per_split


@dataclass(frozen=True)
class Moves:
    """The ways for a set of rows to go to infinity: up, then down; or with slopes for each level, one level falls.

    A row's class is its level, or whether its count is positive.
    """

    spec: ModelSpec
    slopes: np.ndarray  # (moves, slopes per column)
    intercepts: np.ndarray  # (moves, intercepts): what does the same to every row
    slacks: np.ndarray  # (moves, pairs, classes): of a row's separation constraints
    rules_out: np.ndarray  # (moves, levels, classes)

    @classmethod
    def of(cls, spec: ModelSpec) -> "Moves":
        form, size = spec.form, spec.form.n_intercepts
        slopes = np.vstack([np.ones(form.slopes_per_column), -np.eye(form.slopes_per_column)])
        z = form.family.slope_sign * np.broadcast_to(form.spread(slopes.T), (size, len(slopes)))
        scores = (score_matrix(form) @ z).T
        examples = np.array([0.0, 1.0]) if form.family.numeric else np.arange(form.n_levels)
        pairs = SeparationConstraints(spec, np.empty((0, len(examples))), examples).pairs
        winners, losers = against_all(examples, form.n_levels) if is_single_peaked(form) else pairs
        rules_out = np.zeros((*scores.shape, len(examples)), bool)
        move, pair, own = np.nonzero(scores[:, winners] > scores[:, losers])
        rules_out[move, losers[pair, own], own] = True
        intercepts = z if spec.constraints is None else spec.constraints.intercepts_back @ z
        return cls(spec, slopes, np.asarray(intercepts).T, scores[:, pairs[0]] - scores[:, pairs[1]], rules_out)

    @cached_property
    def blocked(self) -> np.ndarray:
        """The classes whose likelihood each move would lower, as (moves, classes)."""
        return np.asarray((self.slacks < 0).any(axis=1))

    @property
    def settle_whole_rows(self) -> bool:
        """Whether a row that moves is predicted perfectly. Otherwise it may just lose some levels."""
        return self.spec.form.slopes_per_column == 1

    def classes(self, y: np.ndarray) -> np.ndarray:
        return (y > 0).view(np.uint8) if self.spec.form.family.numeric else y

    def blocking(self, classes: np.ndarray) -> Iterator[np.ndarray]:
        """For each move, the rows that forbid it."""
        for blocked in self.blocked:
            # It is nearly always one class, or all but one, and comparing is much quicker than looking up.
            if blocked.sum() == 1 or (~blocked).sum() == 1:
                yield classes == int(blocked.argmax()) if blocked.sum() == 1 else classes != int(blocked.argmin())
            else:
                yield blocked.take(classes)


@dataclass(frozen=True, eq=False)
class Limit:
    """The directions that counting found, on the standardised columns."""

    unblocked: np.ndarray  # (sets, moves)
    cone: RecessionCone
    free: np.ndarray  # the coefficients that are left to estimate
    n_diverging: int  # the dimension of the cone, apart from what nothing constrains
    spec: ModelSpec
    standardiser: Standardiser | None

    @property
    def n_undetermined(self) -> int:
        """The number of directions that nothing constrains."""
        return self.cone.cone.span.shape[1] - self.n_diverging

    @cached_property
    def _functionals(self) -> np.ndarray:
        assert self.standardiser is not None
        return self.standardiser.to_user(self.spec, np.diag(self.spec.free.astype(float)))

    @cached_property
    def signs(self) -> np.ndarray:
        """Where each of the user's coefficients goes, as `RecessionCone.signs` says."""
        return self.cone.signs(self._functionals)

    def signs_of(self, weights: np.ndarray) -> np.ndarray:
        """The same for combinations of them. One that has a coefficient which no row informs is NaN."""
        moved = np.linalg.norm(self._functionals @ self._undetermined, axis=1)
        undetermined = ~self.spec.free | (moved > self.cone.precision * np.linalg.norm(self._functionals, axis=1))
        return np.where(weights[:, undetermined].any(axis=1), np.nan, self.cone.signs(weights @ self._functionals))

    @cached_property
    def _undetermined(self) -> np.ndarray:
        span = self.cone.cone.span
        if not (self.n_undetermined and self.n_diverging):
            return span[:, : self.n_undetermined]
        return span @ linalg.null_space(self.cone.cone.facets(), 1e-9)

    @cached_property
    def probe(self) -> np.ndarray:
        """A random direction in the cone's span, for the user's columns. It moves every row that any direction does."""
        return self._random_in(self.cone.cone.span)

    def knows_nothing_of(self, X: np.ndarray) -> np.ndarray:
        """The rows of the user's (columns, rows) that have a level or a column which the member lacks."""
        if not self.n_undetermined:
            return np.zeros(X.shape[1], bool)
        moved = self.spec.form.predictors(self._random_in(self._undetermined), Rows(X=X))
        return np.asarray((np.abs(moved) > 10 * self.cone.precision).any(axis=0))

    def _random_in(self, span: np.ndarray) -> np.ndarray:
        direction = span @ np.random.default_rng(0).uniform(1, 2, span.shape[1])
        return self.spec.expand(self._functionals @ direction)


@dataclass(frozen=True)
class Reduction:
    """The count for any number of members. `y` and `used` are (members, rows), and `y` may be one row for all.

    `rows` gives each member's rows among those of the `sets`, unless every member has them all.
    """

    moves: Moves
    sets: RowSets
    dtype: np.dtype[np.floating]
    standardiser: Standardiser | None = None
    _limits: dict[bytes, Limit] = field(default_factory=dict, repr=False)

    def limits(self, y: np.ndarray, used: np.ndarray, rows: np.ndarray | None = None) -> dict[int, Limit]:
        """For the members that have one, and keep some rows to fit. Those that are alike share the same object."""
        if not len(self.sets):
            return {}
        classes = self.moves.classes(y)
        unblocked = self._unblocked(self.sets.of_members(rows), classes, used)
        if not len(members := np.flatnonzero(unblocked.any(axis=(1, 2)))):
            return {}
        classes, rows = classes if len(classes) == 1 else classes[members], None if rows is None else rows[members]
        used, unblocked, inside = used[members], unblocked[members], self.sets.of_members(rows)
        while True:
            left = used & self._unsettled(inside, classes, unblocked)
            before, unblocked = unblocked, self._unblocked(inside, classes, left)
            if (before == unblocked).all():
                break

        # A member's cone depends only on the distinct constraints of the rows that move, which fingerprints tell apart.
        classes, random = np.broadcast_to(classes, used.shape), np.random.default_rng(0)
        moving = np.asarray(unblocked.any(axis=2))
        owner, row = np.divmod(np.flatnonzero(inside.rows_in(moving) & used), used.shape[1])
        classes, row = classes[owner, row], row if rows is None else rows[owner, row]
        factors = (moving * random.uniform(1, 2, len(self.sets)))[owner, self.sets.codes[:, row]]
        prints = (factors * self.sets.values[:, row]).sum(axis=0)
        prints *= random.uniform(1, 2, self.moves.blocked.shape[1])[classes]
        codes, distinct = pd.factorize(prints)
        first = np.flatnonzero(~pd.Index(owner * len(distinct) + codes).duplicated())
        first = first[np.lexsort((prints[first], owner[first]))]
        bounds = np.searchsorted(owner[first], np.arange(len(used) + 1)).tolist()
        prints, row, classes = prints[first], row[first], classes[first]
        found = {}
        for turn in np.flatnonzero(left.any(axis=1)).tolist():
            own = slice(bounds[turn], bounds[turn + 1])
            key = unblocked[turn].tobytes() + prints[own].tobytes()
            if key not in self._limits:
                self._limits.setdefault(key, self._limit(unblocked[turn], row[own], classes[own]))
            found[int(members[turn])] = self._limits[key]
        return found

    def unsettled(self, limits: list[Limit], y: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """The rows that are not predicted perfectly, as (members, rows)."""
        unblocked = np.array([limit.unblocked for limit in limits])
        return self._unsettled(self.sets.of_members(rows), self.moves.classes(y), unblocked)

    def possible(self, limits: list[Limit], y: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """The levels that keep any probability, as (members, levels, rows)."""
        unblocked = np.array([limit.unblocked for limit in limits])
        return self._possible(self.sets.of_members(rows), self.moves.classes(y), unblocked)

    def _unblocked(self, inside: Membership, classes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The moves that none of the `rows` forbids, as (members, sets, moves)."""
        clear = np.stack([~inside.sets_with(rows & blocking) for blocking in self.moves.blocking(classes)], axis=2)
        return clear & (~self.sets.mixed_signs[:, None] | clear.all(axis=2, keepdims=True))

    def _unsettled(self, inside: Membership, classes: np.ndarray, unblocked: np.ndarray) -> np.ndarray:
        if self.moves.settle_whole_rows:
            return ~inside.rows_in(np.asarray(unblocked.any(axis=2)))
        return self._possible(inside, classes, unblocked).sum(axis=1) > 1

    def _possible(self, inside: Membership, classes: np.ndarray, unblocked: np.ndarray) -> np.ndarray:
        lost = np.False_
        for move, rules_out in enumerate(self.moves.rules_out):
            lost = lost | (inside.rows_in(unblocked[..., move]) & rules_out.take(classes, axis=1))
        return ~np.swapaxes(lost, 0, 1)

    def _limit(self, unblocked: np.ndarray, rows: np.ndarray, classes: np.ndarray) -> Limit:
        moves, spec = self.moves, self.moves.spec
        # Where a set has every move, the last is a combination of the others.
        sets, own = np.nonzero(unblocked & ~np.outer(unblocked.all(axis=1), np.eye(unblocked.shape[1], dtype=bool)[-1]))
        weights = self.sets.weights[sets].T
        directions = spec.form.join(weights[0] * moves.intercepts[own].T, weights[1:, None] * moves.slopes[own].T)
        span, r_factor, order = linalg.qr(directions, mode="economic", pivoting=True, check_finite=False)  # pyright: ignore[reportAssignmentType]
        size = np.count_nonzero(np.abs(r_factor.diagonal()) > 1e-9 * abs(r_factor[0, 0]))
        span, sets, own = np.asarray(span)[:, :size] * spec.free[:, None], sets[order[:size]], own[order[:size]]

        normals = self.sets.values_in(rows, sets) * moves.slacks[own][:, :, classes].transpose(1, 2, 0)
        normals, rank = _essential(normals.reshape(-1, size))
        facets = normals @ np.linalg.inv(r_factor[:size, :size])
        facets /= np.linalg.norm(facets, axis=1, keepdims=True)

        # Only slopes are fixed, so that a member may centre its columns in its own way.
        free, n_intercepts = spec.free.copy(), spec.form.n_intercepts
        *_, pivots = linalg.qr(span[n_intercepts:].T, mode="r", pivoting=True, check_finite=False)
        free[n_intercepts + pivots[:size]] = False
        cone = RecessionCone.of_facets(span, facets, _PRECISION[self.dtype.itemsize])
        return Limit(unblocked.copy(), cone, free, rank, spec, self.standardiser)


def _essential(normals: np.ndarray) -> tuple[np.ndarray, int]:
    """Without repeats, and with their rank. If the simplest imply all the others, as is usual, only they are kept."""
    normals = normals[normals.any(axis=1)]
    if not len(normals):
        return normals, 0
    normals = normals / np.abs(normals).max(axis=1, keepdims=True) + 0.0
    normals = np.array(sorted({row.tobytes(): row for row in normals}.values(), key=np.count_nonzero))
    rank = int(np.linalg.matrix_rank(normals))
    if rank < len(normals):
        mix = normals @ np.linalg.pinv(normals[:rank])
        if mix.min() > -1e-12 and np.abs(mix @ normals[:rank] - normals).max() < 1e-12:
            return normals[:rank], rank
    return normals, rank
