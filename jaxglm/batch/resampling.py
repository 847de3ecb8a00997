"""The kinds of bootstrap. What replicate i draws depends on the seed and on i alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.model.sampler import Sampler
from jaxglm.runtime.chunks import Shape
from jaxglm.runtime.placement import compiled, precision_scope
from jaxglm.runtime.tiles import bucket

# With more units than this for each row, one multinomial draw of the rows is quicker than a draw of each unit.
_MOST_UNITS_PER_ROW = 8
_FEW_UNITS = 4096


@dataclass(frozen=True)
class Scheme(ABC):
    """A row of frequency f holds f units."""

    seed: int
    frequencies: np.ndarray
    shape: Shape

    @abstractmethod
    def draw(self, replicates: np.ndarray) -> dict[str, Any]:
        """The fields that vary, each as (replicates, tiles, length)."""

    def units(self, influence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the influence of each row's units, (rows, quantities), to that of the units drawn, and their counts."""
        return influence, self.frequencies

    def _on_host(self, replicates: np.ndarray, draw: Any, dtype: Any = None) -> np.ndarray:
        return self.shape.vectors(np.array([draw(np.random.default_rng([self.seed, i])) for i in replicates]), dtype)

    def _on_device(self, replicates: np.ndarray, urn: "_Urn") -> jax.Array:
        shape, key = self.shape, np.random.SeedSequence(self.seed).generate_state(2)
        with precision_scope(), jax.default_device(shape.placement.device(int(replicates[0]) // shape.chunk)):
            return compiled(_draw_counts, shape.n_tiles, shape.length)(key, replicates, urn)


#: (n_units, first, size, cell_of_unit, cell_of_row); see `_draw_counts`.
_Urn = tuple[Any, Any, Any, Any, Any]


@dataclass(frozen=True)
class Pairs(Scheme):
    """Units are drawn with replacement, within their strata if there are any."""

    strata: np.ndarray | None = None

    def draw(self, replicates: np.ndarray) -> dict[str, Any]:
        if self._urn is not None:
            return {"weights": self._on_device(replicates, self._urn)}
        return {"weights": self._on_host(replicates, self.weights)}

    def units(self, influence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.strata is not None:
            means = _sums(influence * self.frequencies[:, None], self.strata) / _sums(
                self.frequencies[:, None], self.strata
            )
            influence = influence - means[self.strata]
        return influence, self.frequencies

    @cached_property
    def _urn(self) -> _Urn | None:
        n_rows, n_units = len(self.frequencies), round(self.frequencies.sum())
        if self.strata is None and n_units == n_rows:
            return n_rows, 0, n_rows, None, None
        if n_units > max(_MOST_UNITS_PER_ROW * n_rows, _FEW_UNITS):
            return None
        strata = np.zeros(n_rows, int) if self.strata is None else self.strata
        order = np.argsort(strata, kind="stable")
        row_of_unit = np.repeat(order, np.rint(self.frequencies[order]).astype(int))
        sizes = np.bincount(strata[row_of_unit])
        per_unit = [(sizes.cumsum() - sizes)[strata[row_of_unit]], sizes[strata[row_of_unit]], row_of_unit]
        first, size, row_of_unit = (_per_unit(part) for part in per_unit)
        return n_units, first, size, row_of_unit, None

    @cached_property
    def _members(self) -> list[Any]:
        if self.strata is None:
            return [slice(None)]
        return np.split(np.argsort(self.strata, kind="stable"), np.bincount(self.strata).cumsum()[:-1])

    def weights(self, generator: np.random.Generator) -> np.ndarray:
        counts = np.empty(len(self.frequencies))
        for rows in self._members:
            total = self.frequencies[rows].sum()
            counts[rows] = generator.multinomial(round(total), self.frequencies[rows] / total)
        return counts


@dataclass(frozen=True)
class Clusters(Scheme):
    """Whole clusters are drawn with replacement, or else weighted by a scheme whose rows are the clusters."""

    clusters: np.ndarray
    among: "Pairs | Bayesian | None" = None

    def draw(self, replicates: np.ndarray) -> dict[str, Any]:
        if (among := self.among) is not None:
            per_copy = self.frequencies / among.frequencies[self.clusters]
            return {"weights": self._on_host(replicates, lambda rng: per_copy * among.weights(rng)[self.clusters])}
        with precision_scope():
            return {"weights": self._on_device(replicates, self._urn) * self._frequency_tiles}

    def units(self, influence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals = _sums(influence * self.frequencies[:, None], self.clusters)
        if self.among is not None:
            return self.among.units(totals / self.among.frequencies[:, None])
        return totals, np.ones(len(totals))

    @cached_property
    def _urn(self) -> _Urn:
        n_clusters = int(self.clusters.max()) + 1
        return n_clusters, 0, n_clusters, None, self.shape.vectors(self.clusters, np.int32).ravel()

    @cached_property
    def _frequency_tiles(self) -> np.ndarray:
        return self.shape.vectors(self.frequencies[None])


@dataclass(frozen=True)
class Bayesian(Scheme):
    """Rubin's bootstrap: flat Dirichlet weights on the units, scaled to their number."""

    def draw(self, replicates: np.ndarray) -> dict[str, Any]:
        return {"weights": self._on_host(replicates, self.weights)}

    def weights(self, generator: np.random.Generator) -> np.ndarray:
        single = (self.frequencies == 1).all()
        draws = generator.standard_exponential(len(self.frequencies)) if single else generator.gamma(self.frequencies)
        return draws * (self.frequencies.sum() / draws.sum())


@dataclass(frozen=True)
class Parametric(Scheme):
    """Each unit gets a new response from the fit."""

    sampler: Sampler

    def draw(self, replicates: np.ndarray) -> dict[str, Any]:
        if self.sampler.draws_counts:
            return {"weights": self._on_host(replicates, self.sampler.draw)}
        return {"y": self._on_host(replicates, self.sampler.draw, self.sampler.layout.y_dtype(None))}


def _per_unit(values: np.ndarray) -> np.ndarray:
    """Padded to a bucket, so that another total compiles nothing."""
    return np.pad(values, (0, bucket(len(values), 64) - len(values))).astype(np.int32)


def _sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(groups, column) for column in values.T])


def _draw_counts(n_tiles: int, length: int, seed: jax.Array, replicates: jax.Array, urn: _Urn) -> jax.Array:
    """Each of `n_units` draws takes one of the `size` units from `first` on, and counts it in that unit's cell.

    A row gets the count of its cell. Where `cell_of_unit` or `cell_of_row` is None, the cell is the unit or the row.
    """
    n_units, first, size, cell_of_unit, cell_of_row = urn
    n_rows = n_tiles * length
    n_draws = n_rows if cell_of_unit is None else len(cell_of_unit)

    def draw(replicate: jax.Array) -> jax.Array:
        key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), replicate)
        with jax.threefry_partitionable(True):  # so that padding does not change the draws
            bits = jax.random.bits(key, (n_draws // 2, 1), jnp.uint64)
        halves = (bits >> jnp.array([[0, 32]], jnp.uint64)) & jnp.uint64(2**32 - 1)
        cells = first + ((halves.ravel() * jnp.asarray(size, jnp.uint64)) >> 32).astype(jnp.int32)
        cells = cells if cell_of_unit is None else cell_of_unit[cells]
        real = (jnp.arange(n_draws) < n_units).astype(jnp.int32)
        counts = jnp.zeros(n_rows, jnp.int32).at[cells].add(real, mode="promise_in_bounds", wrap_negative_indices=False)
        return (counts if cell_of_row is None else counts[cell_of_row]).reshape(n_tiles, length)

    return jax.vmap(draw)(replicates)
