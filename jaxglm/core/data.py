"""`Data`: whatever can sum a function over a model's rows. It is all that differs between the ways of fitting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.core import derivatives as exact
from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.form import ModelForm
from jaxglm.core.rows import Rows, sum_by_code, sum_by_level, sum_over_tiles

#: `kernel(form, *arguments, rows)` gives sums over a block of rows, as the functions of `derivatives` do. Each axis of
#: its arguments and results runs over the form's parameters.
Kernel = Callable[..., Any]


class RowSummary(NamedTuple):
    """What starting values and tolerances need to know of the rows. A mean that the family does not need is zero."""

    counts: Array  # the total weight of each level; for a numeric response, just the total
    nobs: Scalar  # the total of the frequencies, without any sampling weights
    mean: Scalar  # of a numeric response
    spread: Scalar  # its mean absolute deviation; for least squares, the mean size of it and the offset
    offset: Scalar  # a typical one

    @classmethod
    def of(cls, form: ModelForm, rows: Rows) -> "RowSummary":
        """From vectors with a value for each row, on NumPy or traced."""
        xp, family, weights = namespace(rows.y), form.family, rows.weights
        if family.numeric:
            counts = xp.asarray([len(rows.y) if weights is None else weights.sum()], rows.y.dtype)
        else:
            counts = sum_by_level(weights, rows.y, form.n_levels)
        total = counts.sum()
        nobs = total if rows.sampling is None else (weights / xp.where(rows.sampling > 0, rows.sampling, 1)).sum()

        def average(values: Array) -> Array:
            return (values.sum() if weights is None else (weights * values).sum()) / total

        mean = spread = offset = 0 * total
        if family.numeric:
            mean = average(rows.y)
        if family.is_quadratic:
            spread = average(abs(rows.y) if rows.offset is None else abs(rows.y) + abs(rows.offset))
        elif family.is_opaque:
            spread = average(abs(rows.y - mean))
        if rows.offset is not None and family.has_log_link:
            highest = (rows.offset if weights is None else xp.where(weights > 0, rows.offset, -xp.inf)).max()
            offset = highest + xp.log(average(xp.exp(xp.minimum(rows.offset - highest, 0))))
        elif rows.offset is not None:
            # Without the furthest ones, since a few huge offsets should not put every other row into a tail.
            distances = abs(rows.offset - average(rows.offset))
            near = distances <= 1.5 * average(distances)
            offset = average(near * rows.offset) / average(near * xp.ones_like(distances))
        return cls(counts, nobs, mean, spread, offset)

    @classmethod
    def combined(cls, parts: Sequence["RowSummary"]) -> "RowSummary":
        parts = [part for part in parts if part.counts.any()]
        means = np.average(
            np.array([part[2:] for part in parts]), axis=0, weights=[part.counts.sum() for part in parts]
        )
        return cls(np.sum([part.counts for part in parts], axis=0), sum(part.nobs for part in parts), *means)


def saturated_loglik(form: ModelForm, rows: Rows) -> Scalar:
    """The part of the log-likelihood that no parameter changes, from the same vectors as a `RowSummary`."""
    values = form.family.saturated_loglik(rows.y)
    if form.family.has_precision_weights and rows.sampling is not None:  # the normal density's share of each weight
        precision = namespace(values).where(rows.sampling > 0, rows.sampling, 1)
        values = values + namespace(values).log(precision) / (2 * precision)
    return (
        values.sum()
        if rows.weights is None
        else namespace(values).where(rows.weights > 0, rows.weights * values, 0).sum()
    )


class Data(Protocol):
    """Standardised rows. They may be traced, in tiles on the host's devices, or in the partitions of a Dask table."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def radius(self) -> Scalar:
        """The greatest length of a standardised row, with a 1 before it."""
        ...

    def summary(self, form: ModelForm) -> RowSummary: ...

    def saturated_loglik(self, form: ModelForm) -> Scalar: ...

    def total(self, kernel: Kernel, form: ModelForm, *arguments: Array) -> Any:
        """The sum of `kernel` over all the rows."""
        ...

    @property
    def n_clusters(self) -> Scalar:
        """The number of clusters that have rows."""
        ...

    def score_products(self, form: ModelForm, params: Array) -> Array:
        """The sum of the outer products of each independent unit's score: the meat of the sandwich.

        A unit is a cluster, or else a row of a table of counts, or else one of the units of a row's frequency.
        """
        ...


@dataclass(frozen=True)
class TracedData:
    """The rows of one fit inside a traced function, with a leading axis of tiles."""

    tiles: Rows
    radius: Scalar
    #: The number of fits that `vmap` runs on the same matrix. It only affects the speed.
    sharing: int = 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tiles.X.dtype

    @cached_property
    def vectors(self) -> Rows:
        """The fields with one value for each row, without the axis of tiles."""
        return jax.tree.map(jnp.ravel, self.tiles._replace(X=None, added=None))

    def summary(self, form: ModelForm) -> RowSummary:
        return RowSummary.of(form, self.vectors)

    def saturated_loglik(self, form: ModelForm) -> Scalar:
        return saturated_loglik(form, self.vectors)

    def total(self, kernel: Kernel, form: ModelForm, *arguments: Array) -> Any:
        kernel = partial(kernel, sharing=self.sharing) if kernel in exact.SHARING_KERNELS else kernel
        return exact.unpacked(sum_over_tiles(partial(kernel, form, *arguments), self.tiles, len(self.tiles.y)))

    @property
    def n_clusters(self) -> Scalar:
        return (self._by_cluster(self.vectors.weights) > 0).sum()

    def score_products(self, form: ModelForm, params: Array) -> Array:
        if self.tiles.clusters is None:
            return self.total(exact.score_products, form, params)
        scores = jax.vmap(partial(exact.row_scores, form, params))(self.tiles)
        totals = self._by_cluster(scores.swapaxes(1, 2).reshape(-1, len(params)))
        return totals.T @ totals

    def _by_cluster(self, values: Array) -> Array:
        assert self.vectors.clusters is not None
        return sum_by_code(values, self.vectors.clusters, len(values))
