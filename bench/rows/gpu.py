"""The rows for a GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench import data
from bench.rows.row import Contender, Row, sklearn

_TORCH = Contender("PyTorch L-BFGS", "python:torch", ("torch_lbfgs",))
_GPU_ROWS = 2**23


def _plain_jax(*call: Any) -> Contender:
    return Contender("jax.hessian", "python:jax", call)


def gpu_rows(shrink: int) -> dict[str, Row]:
    """With the rows or members divided by `shrink`."""

    def large(kind: str) -> Callable[[], data.Data]:
        return partial(data.single, _GPU_ROWS // shrink, 32, kind)

    return {
        "gpu-bernoulli": Row(
            "Bernoulli, 8.4M x 32, on the device",
            large("binary"),
            ("fit_arrays", "bernoulli", True),
            [_TORCH, _plain_jax("jax_hessian", "bernoulli")],
        ),
        "gpu-bernoulli-host": Row(
            "The same, from the host", large("binary"), ("fit_arrays", "bernoulli"), [sklearn("newton-cholesky", 1e-6)]
        ),
        "gpu-cumulative": Row(
            "Cumulative, 8.4M x 32, on the device",
            large("ordinal"),
            ("fit_arrays", "cumulative", True),
            [_plain_jax("jax_hessian", "cumulative")],
        ),
        "gpu-categorical": Row(
            "Categorical, 8.4M x 32, on the device", large("nominal"), ("fit_arrays", "categorical", True), [_TORCH]
        ),
        "gpu-bootstrap": Row(
            "10,000 replicates, cumulative 5k x 10",
            partial(data.resampled, 5000, 10, max(1000 // shrink, 2)),
            ("bootstrap", 10_000 // shrink),
            [_plain_jax("jax_hessian", "cumulative")],
        ),
        "gpu-vmap": Row(
            "vmap of core.fit, 200,000 x 200 x 5, cumulative",
            partial(data.grouped, np.full(200_000 // shrink, 200), 5, "ordinal"),
            ("core_vmap", False),
            [_plain_jax("core_vmap", True)],
        ),
        "gpu-scan": Row(
            "Scan of 40,000, Bernoulli 20k x 10",
            partial(data.genotypes, 20_000, 10, 40_000 // shrink, "binary"),
            ("scan", "bernoulli"),
            [],
        ),
    }
