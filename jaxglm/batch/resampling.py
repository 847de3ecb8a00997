"""Random weights for the replicates. Those of replicate i depend on the seed and on i alone."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.runtime.chunks import Shape
from jaxglm.runtime.placement import precision_scope


@dataclass(frozen=True)
class Pairs:
    """Draws as many units as there are, with replacement. A row of frequency f holds f units."""

    seed: int
    n_rows: int
    frequencies: np.ndarray | None
    shape: Shape

    def weights(self, replicates: np.ndarray) -> Any:
        """The counts of the rows, as (replicates, tiles, length)."""
        shape = self.shape
        if self.frequencies is None:
            key = np.random.SeedSequence(self.seed).generate_state(2)
            with precision_scope(), jax.default_device(shape.placement.devices[0]):
                return _draw_rows(key, replicates, self.n_rows, (shape.n_tiles, shape.length), shape.placement.dtype)
        total = round(self.frequencies.sum())
        shares = self.frequencies / self.frequencies.sum()
        return shape.vectors(np.array([np.random.default_rng([self.seed, i]).multinomial(total, shares) for i in replicates]))


@partial(jax.jit, static_argnums=(3, 4))
def _draw_rows(seed: jax.Array, replicates: jax.Array, n_rows: int, shape: tuple[int, int], dtype: Any) -> jax.Array:
    size = shape[0] * shape[1]

    def draw(replicate: jax.Array) -> jax.Array:
        key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), replicate)
        with jax.threefry_partitionable(True):  # so that padding does not change the draws
            rows = (jax.random.uniform(key, (size,), jnp.float64) * n_rows).astype(jnp.int32)
        return jnp.zeros(size, dtype).at[rows].add((jnp.arange(size) < n_rows).astype(dtype)).reshape(shape)

    return jax.vmap(draw)(replicates)
