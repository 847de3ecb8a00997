"""The kinds of bootstrap. What replicate i draws depends on the seed and on i alone, whatever the device.

Units, clusters and their Dirichlet weights are drawn by a compiled program, on the device that will fit them. What is
drawn for rows of large frequencies, and new responses, come from NumPy's generators.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from jaxglm.core.backend import Array
from jaxglm.core.rows import Rows
from jaxglm.engine.placement import Placement, precision_scope
from jaxglm.engine.programs import compiled
from jaxglm.engine.tiling import Tiling, bucket
from jaxglm.inference.sampler import Sampler

# With more units than this for each row, one multinomial draw of the rows is quicker than a draw of each unit.
_MOST_UNITS_PER_ROW = 8
_FEW_UNITS = 4096

_Draw = Callable[[np.random.Generator], np.ndarray]


class _Urn(NamedTuple):
    """Each of `n_units` draws takes one of the `size` units from `first` on, and counts it in that unit's cell.

    A row gets the count of its cell. `first` and `size` are numbers, or have a value for each draw.
    """

    n_units: Array | np.int32
    first: Array | np.int32
    size: Array | np.int32
    cell_of_unit: Array | None = None  # by default each unit is a cell
    cell_of_row: Array | None = None  # by default each row is a cell

    @classmethod
    def unstratified(cls, n_units: int, cell_of_row: np.ndarray | None = None) -> "_Urn":
        return cls(np.int32(n_units), np.int32(0), np.int32(n_units), None, cell_of_row)


@dataclass(frozen=True)
class Scheme(ABC):
    """A way of drawing replicates. A row of frequency f holds f units."""

    seed: int
    frequencies: np.ndarray
    tiling: Tiling

    @abstractmethod
    def draw(self, replicates: np.ndarray, sampling: np.ndarray | None = None) -> Rows:
        """The weights or else the responses, as (replicates, tiles, length). Weights are multiplied by `sampling`."""

    def units(self, influence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the influence of each row's units, (rows, quantities), to that of the units drawn, and their counts."""
        return influence, self.frequencies

    def _on_host(self, replicates: np.ndarray, draw: _Draw, dtype: DTypeLike | None = None) -> np.ndarray:
        return self.tiling.vectors(np.array([draw(np.random.default_rng([self.seed, i])) for i in replicates]), dtype)

    def _weights_on_host(self, replicates: np.ndarray, draw: _Draw, factor: np.ndarray | None) -> Rows:
        weights = self._on_host(replicates, draw)
        return Rows(weights=weights if factor is None else weights * factor)

    def _weights_on_device(
        self, replicates: np.ndarray, urn: _Urn, factor: np.ndarray | None, draw: Callable[..., jax.Array]
    ) -> Rows:
        """They stay on JAX's default device."""
        tiling, key = self.tiling, np.random.SeedSequence(self.seed).generate_state(2)
        program = compiled(draw, Placement.choose().devices[0], tiling.tiles_per_block, tiling.length)
        with precision_scope():
            return Rows(weights=program(key, replicates, urn, factor))


@dataclass(frozen=True)
class Pairs(Scheme):
    """Units are drawn with replacement, within their strata if there are any."""

    strata: np.ndarray | None = None

    def draw(self, replicates: np.ndarray, sampling: np.ndarray | None = None) -> Rows:
        if self._urn is not None:
            return self._weights_on_device(replicates, self._urn, sampling, _draw_counts)
        return self._weights_on_host(replicates, self.weights, sampling)

    def units(self, influence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.strata is not None:
            frequencies = self.frequencies[:, None]
            means = _sums(influence * frequencies, self.strata) / _sums(frequencies, self.strata)
            influence = influence - means[self.strata]
        return influence, self.frequencies

    @cached_property
    def _urn(self) -> _Urn | None:
        n_rows, n_units = len(self.frequencies), round(self.frequencies.sum())
        if self.strata is None and n_units == n_rows:
            return _Urn.unstratified(n_rows)
        if n_units > max(_MOST_UNITS_PER_ROW * n_rows, _FEW_UNITS):
            return None
        strata = np.zeros(n_rows, int) if self.strata is None else self.strata
        order = np.argsort(strata, kind="stable")
        row_of_unit = np.repeat(order, np.rint(self.frequencies[order]).astype(int))
        sizes = np.bincount(strata[row_of_unit])
        per_unit = [(sizes.cumsum() - sizes)[strata[row_of_unit]], sizes[strata[row_of_unit]], row_of_unit]
        first, size, row_of_unit = (_per_unit(part) for part in per_unit)
        return _Urn(np.int32(n_units), first, size, row_of_unit)

    @cached_property
    def _members(self) -> list[slice] | list[np.ndarray]:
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

    def draw(self, replicates: np.ndarray, sampling: np.ndarray | None = None) -> Rows:
        if (among := self.among) is not None:
            per_copy = self.frequencies / among.frequencies[self.clusters]
            return self._weights_on_host(replicates, lambda rng: per_copy * among.weights(rng)[self.clusters], sampling)
        factor = self._frequency_tiles if sampling is None else self._frequency_tiles * sampling
        return self._weights_on_device(replicates, self._urn, factor, _draw_counts)

    def units(self, influence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals = _sums(influence * self.frequencies[:, None], self.clusters)
        if self.among is not None:
            return self.among.units(totals / self.among.frequencies[:, None])
        return totals, np.ones(len(totals))

    @cached_property
    def _urn(self) -> _Urn:
        return _Urn.unstratified(int(self.clusters.max()) + 1, self.tiling.vectors(self.clusters, np.int32).ravel())

    @cached_property
    def _frequency_tiles(self) -> np.ndarray:
        return self.tiling.vectors(self.frequencies)


@dataclass(frozen=True)
class Bayesian(Scheme):
    """Rubin's bootstrap: flat Dirichlet weights on the units, scaled to their number."""

    def draw(self, replicates: np.ndarray, sampling: np.ndarray | None = None) -> Rows:
        if (self.frequencies == 1).all():
            return self._weights_on_device(
                replicates, _Urn.unstratified(len(self.frequencies)), sampling, _draw_dirichlet
            )
        return self._weights_on_host(replicates, self.weights, sampling)

    def weights(self, generator: np.random.Generator) -> np.ndarray:
        draws = generator.gamma(self.frequencies)
        return draws * (self.frequencies.sum() / draws.sum())


@dataclass(frozen=True)
class Parametric(Scheme):
    """Each unit gets a new response from the fit."""

    sampler: Sampler

    def draw(self, replicates: np.ndarray, sampling: np.ndarray | None = None) -> Rows:
        if self.sampler.draws_counts:
            return self._weights_on_host(replicates, self.sampler.draw, sampling)
        return Rows(y=self._on_host(replicates, self.sampler.draw, self.sampler.form.y_dtype(None)))


def _per_unit(values: np.ndarray) -> np.ndarray:
    """Padded to a bucket, so that another total compiles nothing."""
    return np.pad(values, (0, bucket(len(values), 64) - len(values))).astype(np.int32)


def _sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(groups, column) for column in values.T])


def _draw_counts(
    n_tiles: int, length: int, seed: jax.Array, replicates: jax.Array, urn: _Urn, factor: jax.Array | None
) -> jax.Array:
    """How often each replicate draws each row, times any `factor`."""
    n_units, first, size, cell_of_unit, cell_of_row = urn
    n_rows = n_tiles * length
    n_draws = n_rows if cell_of_unit is None else len(cell_of_unit)

    def draw(replicate: jax.Array) -> jax.Array:
        cells = first + ((_random_words(seed, replicate, n_draws) * jnp.asarray(size, jnp.uint64)) >> 32).astype(
            jnp.int32
        )
        cells = cells if cell_of_unit is None else cell_of_unit[cells]
        real = (jnp.arange(n_draws) < n_units).astype(jnp.int32)
        counts = jnp.zeros(n_rows, jnp.int32).at[cells].add(real, mode="promise_in_bounds", wrap_negative_indices=False)
        return (counts if cell_of_row is None else counts[cell_of_row]).reshape(n_tiles, length)

    counts = jax.vmap(draw)(replicates)
    return counts if factor is None else counts * factor


def _draw_dirichlet(
    n_tiles: int, length: int, seed: jax.Array, replicates: jax.Array, urn: _Urn, factor: jax.Array | None
) -> jax.Array:
    """Each replicate's weights, which add up to the number of units, times any `factor`."""

    def draw(replicate: jax.Array) -> jax.Array:
        uniform = (_random_words(seed, replicate, n_tiles * length) + 0.5) / 2.0**32
        draws = jnp.where(jnp.arange(n_tiles * length) < urn.n_units, -jnp.log(uniform), 0)
        return (draws * (urn.n_units / draws.sum())).reshape(n_tiles, length)

    weights = jax.vmap(draw)(replicates)
    return weights if factor is None else weights * factor


def _random_words(seed: jax.Array, replicate: jax.Array, size: int) -> jax.Array:
    """An even number of random whole numbers below 2^32."""
    key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), replicate)
    with jax.threefry_partitionable(True):  # so that padding does not change the draws
        bits = jax.random.bits(key, (size // 2, 1), jnp.uint64)
    return ((bits >> jnp.array([[0, 32]], jnp.uint64)) & jnp.uint64(2**32 - 1)).ravel()
