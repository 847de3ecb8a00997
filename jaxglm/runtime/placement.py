"""Precision and devices."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from jaxglm.errors import DataError, check_choice

Device = Any
DeviceSpec = str | Device | Sequence[Device] | None

# Each core already has a call of its own, so splitting loops over threads only adds waiting.
_COMPILER_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_prefer_vector_width": 512}


@contextmanager
def precision_scope() -> Iterator[None]:
    """Allow float64 and NumPy's usual promotion in this thread only, whatever the caller's settings.

    NaN is how a trial step is rejected, so it must not trip the caller's NaN checks either.
    """
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
    ):
        yield


@lru_cache(256)
def compiled(function: Callable[..., Any], *constants: Hashable) -> Callable[..., Any]:
    """`function` under `jit`, with its first arguments fixed."""
    return jax.jit(partial(function, *constants), compiler_options=_COMPILER_OPTIONS)


def is_resident(array: object) -> bool:
    """Whether `array` lives on an accelerator. NumPy reads a CPU array without a copy."""
    return isinstance(array, jax.Array) and any(device.platform != "cpu" for device in array.devices())


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Placement:
    dtype: np.dtype[Any]
    devices: tuple[Device, ...]

    @classmethod
    def choose(cls, dtype: Any = "float64", devices: DeviceSpec = None, near: object = None) -> "Placement":
        """By default, run where the array `near` already is, or else on all of JAX's default kind of device."""
        name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype))
        check_choice("dtype", name, ("float64", "float32"))
        if devices is None and isinstance(near, jax.Array) and is_resident(near):
            devices = sorted(near.devices(), key=lambda device: device.id)
        return cls(np.dtype(name), _as_devices(devices))

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    def device(self, turn: int) -> Device:
        return self.devices[turn % len(self.devices)]

    def put(self, arrays: Any, turn: int = 0) -> Any:
        with precision_scope():
            return jax.device_put(arrays, self.device(turn))

    def working_bytes(self) -> int:
        """What one call of a compiled function may use for intermediate results."""
        if self.on_cpu:
            return 2**20  # about a core's own cache
        memory = self.devices[0].memory_stats() or {}
        return min(memory.get("bytes_limit", 2**33) // 16, 2**31)

    def __reduce__(self) -> Any:
        """Devices belong to a process, so another gets its default."""
        return Placement.choose, (self.dtype.name,)

    def __str__(self) -> str:
        if self.on_cpu:
            return f"CPU ({cpu_count()} cores)"
        return ", ".join(device.device_kind for device in self.devices)


def _as_devices(spec: DeviceSpec) -> tuple[Device, ...]:
    spec = jax.config.jax_default_device if spec is None else spec  # pyright: ignore[reportAttributeAccessIssue]
    if spec is None:
        # Several CPU devices share the cores that threads use already.
        return tuple(jax.local_devices()[: 1 if jax.default_backend() == "cpu" else None])
    if isinstance(spec, str):
        try:
            return tuple(jax.local_devices(backend=spec))
        except RuntimeError as error:
            raise DataError(f"devices={spec!r} is not available. JAX has {jax.local_devices()}.") from error
    devices = tuple(spec) if isinstance(spec, Sequence) else (spec,)
    if not devices or not all(isinstance(device, jax.Device) for device in devices):
        raise DataError(f"devices={spec!r} should be 'cpu', 'gpu', a JAX device or a list of them.")
    return devices
