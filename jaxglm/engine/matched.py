"""`MatchedData`: rows in matched sets, whose conditional likelihood is summed over batches of sets of like shape."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.core import derivatives as exact
from jaxglm.core.backend import Array
from jaxglm.core.data import Kernel
from jaxglm.core.derivatives import Derivatives
from jaxglm.core.families import Family
from jaxglm.core.families.matched import ABSENT, Matched, log_sum_over_subsets
from jaxglm.core.form import ModelForm
from jaxglm.engine.data import TiledData
from jaxglm.engine.loaded import without_incomplete
from jaxglm.engine.matrix import Matrix
from jaxglm.engine.placement import precision_scope, put
from jaxglm.engine.programs import compiled
from jaxglm.engine.threads import parallel_map
from jaxglm.errors import DataError, TooFewLevels
from jaxglm.formula.design import MAIN
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.response import Outcome

# A batch of sets holds about this many values, so that it stays in a core's cache.
_BATCH_VALUES = 2**17
_CHUNK_ROWS = 2**13
#: The part of `Derivatives` that each kernel gives.
_PARTS = {
    exact.score: 1,
    exact.value_and_score: slice(2),
    exact.packed_derivatives: None,
    exact.score_and_information: None,
    exact.expected_information: 2,
}


class _Sets(NamedTuple):
    """A member that is only padding has an `ABSENT` offset. A set that is only padding has just its one event."""

    X: Array  # (columns, members, sets)
    offset: Array  # (members, sets)
    is_event: Array
    weight: Array  # (sets,)


def without_set_intercepts(frame: ModelFrame, family: Family) -> ModelFrame:
    """The intercept of each matched set is conditioned away, so their model has none. Other frames stay as they are."""
    return frame.with_design(intercepts={MAIN: False}) if isinstance(family, Matched) else frame


def within_sets(frame: ModelFrame, outcome: Outcome, X: Matrix, missing: str) -> tuple[ModelFrame, np.ndarray]:
    """The frame without an intercept, and each row's difference from one row of its set.

    The likelihood is the same, and a column that is constant within the sets becomes zero, and so aliased.
    """
    if frame.selection.clusters is None or frame.selection.count_rows is not None or frame.design.fractional:
        raise DataError("Conditional logistic regression needs matched=, and a row for each person without weights.")
    X = np.asarray(X)
    frame = without_incomplete(frame, X, np.flatnonzero(~np.isfinite(X).all(axis=1)), missing)
    rows, sets = np.flatnonzero(frame.selection.used()), np.asarray(frame.row_clusters())
    anchor = np.zeros(sets.max() + 1, int)
    anchor[sets[rows]] = rows
    differs = outcome.codes[rows] != outcome.codes[anchor[sets[rows]]]
    if not differs.any():
        raise TooFewLevels("No matched set has both an event and a non-event, so nothing can be fitted.")
    rows, differences = rows[(np.bincount(sets[rows], differs) > 0)[sets[rows]]], np.zeros(X.shape)
    for chunk in np.array_split(rows, 1 + len(rows) // _CHUNK_ROWS):
        differences[chunk] = np.subtract(X[chunk], X[anchor[sets[chunk]]], dtype=float)
    if (offsets := frame.row_offsets()) is not None and frame.offset:
        within = np.where(frame.offset.missing, np.nan, 0)
        within[frame.table_rows()[rows]] = offsets[rows] - offsets[anchor[sets[rows]]]
        frame = replace(frame, offset=replace(frame.offset, values=within))
    return without_set_intercepts(frame, Matched()), differences


@dataclass(frozen=True)
class MatchedData(TiledData):
    """The codes of the sets take the place of those of clusters. The rows of a set have the same weight."""

    def __reduce__(self) -> tuple[object, ...]:
        return MatchedData, *super().__reduce__()[1:]

    def total(self, kernel: Kernel, form: ModelForm, *arguments: Array) -> Any:
        if kernel not in _PARTS:
            return super().total(kernel, form, *arguments)
        slopes, device = np.asarray(arguments[0][1:], self.dtype), self.placement.devices[0]

        def of_batch(batch: tuple[int, _Sets]) -> np.ndarray:
            with precision_scope():
                return np.asarray(compiled(_derivatives, device, batch[0])(slopes, batch[1]), np.float64)

        packed = sum(parallel_map(of_batch, self._batches), np.zeros((len(slopes) + 1,) * 2))
        found = Derivatives(packed[0, 0], np.r_[0, packed[0, 1:]], np.pad(packed[1:, 1:], (1, 0)))
        return found if (part := _PARTS[kernel]) is None else found[part]

    def residuals(self, params: Array) -> np.ndarray:
        """Each row's response, less its chance of being an event given the number of events in its set."""
        slopes, found = np.asarray(params[1:], self.dtype), np.zeros(self.n_rows)
        with precision_scope():
            for most, sets, places, signs in self._laid_out():
                pulls = np.asarray(compiled(_pulls, self.placement.devices[0], most)(slopes, sets))
                found[places[signs != 0]] = (pulls * signs)[signs != 0]
        return found

    def row_scores(self, form: ModelForm, params: Array) -> Iterator[np.ndarray]:
        """Shares of the scores of the sets. Only their sum over a set has a meaning."""
        pulls = self.weights * self.residuals(params)
        for rows in np.array_split(np.arange(self.n_rows), 1 + self.n_rows // _CHUNK_ROWS):
            yield np.pad(self.matrix.take(rows) * pulls[rows], [(1, 0), (0, 0)]).T

    def unit_scores(self, form: ModelForm, params: Array) -> np.ndarray:
        codes, start = np.asarray(self.units), 0
        totals = np.zeros((codes.max() + 1, len(params)))
        for scores in self.row_scores(form, params):
            np.add.at(totals, codes[start : start + len(scores)], scores)
            start += len(scores)
        return totals

    def score_products(self, form: ModelForm, params: Array) -> np.ndarray:
        totals = self.unit_scores(form, params)
        return totals.T @ totals

    @cached_property
    def _batches(self) -> list[tuple[int, _Sets]]:
        with precision_scope():
            device = self.placement.devices[0]
            return [(most, _Sets(*(put(part, device) for part in sets))) for most, sets, *_ in self._laid_out()]

    def _laid_out(self) -> Iterator[tuple[int, _Sets, np.ndarray, np.ndarray]]:
        """The most events that a batch's sets may have, the batch, and its members' rows and signs.

        Sizes are rounded up, to share programs. Padding has the sign zero.
        """
        rows, codes = np.flatnonzero(self.weights).astype(np.int32), np.asarray(self.rows.clusters)
        rows = rows[np.argsort(codes[rows], kind="stable")]
        sizes, events = np.bincount(codes[rows]), np.bincount(codes[rows], self.y[rows]).astype(int)
        # Choosing the non-events is the same with the signs turned, and is less work where they are fewer.
        firsts, turned, events = sizes.cumsum() - sizes, 2 * events > sizes, np.minimum(events, sizes - events)
        if not len(informative := np.flatnonzero(events)):  # in the limit of complete separation
            return
        widths, mosts = _rounded(sizes[informative], 6), _rounded(events[informative], 1)
        keys = widths * (mosts.max() + 1) + mosts
        for key in np.unique(keys).tolist():
            (width, most), alike = divmod(key, int(mosts.max()) + 1), informative[keys == key]
            room = _BATCH_VALUES // (width * most * (self.matrix.n_columns + 1)) + 1
            length, member = 2 ** (min(room, max(len(alike), 64)) - 1).bit_length(), np.arange(width)[:, None]
            for start in range(0, len(alike), length):
                sets, is_real = np.resize(alike[start : start + length], length), start + np.arange(length) < len(alike)
                present = (member < sizes[sets]) & is_real
                places = rows[firsts[sets] + member * present]
                signs = (present * np.where(turned[sets], -1, 1)).astype(self.dtype)
                wanted, back = np.unique(places, return_inverse=True)
                X = self.matrix.take(wanted)[:, back.reshape(places.shape)].astype(self.dtype, order="C") * signs
                offset = signs * (0 if self.rows.offset is None else self.rows.offset[places])
                is_event = np.where(is_real, present & ((self.y[places] == 1) != turned[sets]), member == 0)
                offset = np.where(present | is_event, offset, ABSENT).astype(self.dtype)
                yield most, _Sets(X, offset, is_event, self.weights_at(places[0]).astype(self.dtype)), places, signs


def _rounded(counts: np.ndarray, exact_up_to: int) -> np.ndarray:
    return np.where(counts <= exact_up_to, counts, 2 ** np.ceil(np.log2(counts))).astype(int)


def _logliks(most: int, sets: _Sets, eta: Array) -> Array:
    chosen = jnp.where(sets.is_event, eta, 0).sum(axis=0)
    return chosen - log_sum_over_subsets(eta, sets.is_event.sum(axis=0), most)


def _pulls(most: int, slopes: Array, sets: _Sets) -> Array:
    """The derivative of a set's log-likelihood in the predictor of each member."""
    return jax.grad(lambda eta: _logliks(most, sets, eta).sum())(jnp.tensordot(slopes, sets.X, 1) + sets.offset)


def _derivatives(most: int, slopes: Array, sets: _Sets) -> Array:
    """The log-likelihood and the score in the first row, and below them the information."""

    def loglik(eta: Array) -> Array:
        return (sets.weight * _logliks(most, sets, eta)).sum()

    X = sets.X.reshape(len(slopes), -1)
    eta = (slopes @ X).reshape(sets.offset.shape) + sets.offset
    (value, first), linear = jax.linearize(jax.value_and_grad(loglik), eta)
    second = jax.vmap(lambda column: linear(column)[1])(sets.X).reshape(X.shape)
    return jnp.vstack([jnp.append(value, X @ first.ravel()), jnp.pad(-X @ second.T, [(0, 0), (1, 0)])])
