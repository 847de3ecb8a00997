"""Precision and devices."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar

import jax
import numpy as np
from jax._src.xla_bridge import backends_are_initialized

from jaxglm.core.backend import is_accelerator
from jaxglm.errors import DataError, Error, check_choice

Device = Any  # JAX's class is not one that a type checker can use
DeviceSpec = str | Device | Sequence[Device] | None
Precision = Literal["float64", "float32"] | type[np.floating] | np.dtype[np.floating]
Arrays = TypeVar("Arrays")

_CACHE_BYTES = 2**20  # about a core's own cache
_MOST_WORKING_BYTES = 2**33
_SETTINGS: list[tuple[Any, tuple[object, ...]]] = [
    (jax.enable_x64, (True,)),
    (jax.numpy_rank_promotion, ("allow",)),
    (jax.numpy_dtype_promotion, ("standard",)),
    (jax.debug_nans, (False,)),
    (jax.transfer_guard_host_to_device, ("allow", None)),
    (jax.transfer_guard_device_to_device, ("allow", None)),
    (jax.transfer_guard_device_to_host, ("allow", None)),
]
_forked_from_jax: list[bool] = []

if hasattr(os, "register_at_fork"):
    _started: list[bool] = []
    os.register_at_fork(
        before=lambda: _started.append(backends_are_initialized()),
        after_in_parent=_started.clear,
        after_in_child=lambda: _forked_from_jax.extend(_started),
    )


@contextmanager
def precision_scope() -> Iterator[None]:
    """Allow float64 and NumPy's usual promotion in this thread only, whatever the caller's settings.

    NaN is how a trial step is rejected, so it must not trip the caller's NaN checks either.
    """
    if any(_forked_from_jax):
        raise Error(
            "This process was forked from one that had started JAX, whose threads do not survive a fork, so it would "
            "hang. Start workers with multiprocessing.get_context('spawn'), or see fit_groups for many fits at once."
        )
    with ExitStack() as scope:
        for setting, allowed in _SETTINGS:
            if setting.value not in allowed:  # to enter them all would take longer than a small program runs
                scope.enter_context(setting(allowed[0]))
        if not jax.sharding.get_abstract_mesh().empty:
            scope.enter_context(jax.set_mesh(None))  # pyright: ignore[reportArgumentType]
        yield


def is_resident(array: object) -> bool:
    """Whether `array` lives on an accelerator. NumPy reads a CPU array without a copy."""
    return isinstance(array, jax.Array) and is_accelerator(next(iter(array.devices())).platform)


@cache
def cpu_count() -> int:
    """The cores that this process may use, which in a container may be fewer than the machine has."""
    import loky

    return loky.cpu_count()


@dataclass(frozen=True)
class Placement:
    """The precision of a fit, and the devices that share its work."""

    dtype: np.dtype[np.floating]
    devices: tuple[Device, ...]

    @classmethod
    def choose(cls, dtype: Precision = "float64", devices: DeviceSpec = None, near: object = None) -> "Placement":
        """By default, run where the array `near` already is, or else on all of JAX's default kind of device."""
        name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype))
        check_choice("dtype", name, ("float64", "float32"))
        if devices is None and isinstance(near, jax.Array) and is_resident(near):
            devices = sorted(near.devices(), key=lambda device: device.id)
        return cls(np.dtype(name), _as_devices(devices))

    @property
    def on_cpu(self) -> bool:
        return not is_accelerator(self.devices[0].platform)

    def device(self, turn: int) -> Device:
        return self.devices[turn % len(self.devices)]

    def memory_bytes(self) -> int:
        """What JAX may allocate on each accelerator."""
        return (self.devices[0].memory_stats() or {}).get("bytes_limit", 2**31)

    def free_bytes(self) -> int:
        """What is left of that on the fullest of them."""
        return self.memory_bytes() - max((one.memory_stats() or {}).get("bytes_in_use", 0) for one in self.devices)

    def working_bytes(self) -> int:
        """What one call of a compiled function may use for intermediate results."""
        return _CACHE_BYTES if self.on_cpu else min(self.memory_bytes() // 8, _MOST_WORKING_BYTES)

    def __reduce__(self) -> tuple[object, ...]:
        """Devices belong to a process. In another, work on the CPU stays there, and other work takes the default."""
        return Placement.choose, (self.dtype.name, portable(self.devices))

    def __str__(self) -> str:
        if self.on_cpu:
            return f"CPU ({cpu_count()} cores)"
        return ", ".join(device.device_kind for device in self.devices)


def portable(spec: DeviceSpec) -> str | None:
    """What another process can make of a choice of devices."""
    return "cpu" if spec is not None and _as_devices(spec)[0].platform == "cpu" else None


def put(arrays: Arrays, device: Device) -> Arrays:
    with precision_scope():
        return jax.device_put(arrays, device)


def _as_devices(spec: DeviceSpec) -> tuple[Device, ...]:
    spec = jax.config.jax_default_device if spec is None else spec  # pyright: ignore[reportAttributeAccessIssue]
    if spec is None:
        # Several CPU devices share the cores that threads use already.
        return tuple(jax.local_devices()[: None if is_accelerator(jax.default_backend()) else 1])
    if isinstance(spec, str):
        try:
            return tuple(jax.local_devices(backend=spec))
        except RuntimeError as error:
            raise DataError(f"devices={spec!r} is not available. JAX has {jax.local_devices()}.") from error
    devices = tuple(spec) if isinstance(spec, Sequence) else (spec,)
    if not devices or not all(isinstance(device, jax.Device) for device in devices):
        raise DataError(f"devices={spec!r} should be 'cpu', 'gpu', a JAX device or a list of them.")
    return devices
