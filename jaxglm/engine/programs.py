"""Compiled programs. Each is compiled once for a device and the shapes of its arguments, and then kept."""

import math
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import make_single_device_sharding

from jaxglm.core.backend import is_accelerator, targeting
from jaxglm.engine import program_cache
from jaxglm.engine.placement import Device, precision_scope

# Each core already has a call of its own, so splitting loops over threads only adds waiting.
_CPU_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_prefer_vector_width": 512}

#: The structure of the arguments, and the shape and dtype of each array in them.
Signature = tuple[Any, tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]]


@dataclass(frozen=True, eq=False)
class Program:
    """`function(*constants, *arguments)` on one device. Call it inside `precision_scope`."""

    function: Callable[..., Any]
    constants: tuple[Hashable, ...]
    device: Device
    accelerated: bool
    donated: int  # this many of the first arrays may be overwritten
    _prepared: set[Signature] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __call__(self, *arguments: Any) -> Any:
        leaves, signature = _flattened(arguments)
        return self._executable(signature)(*leaves)

    def prepare(self, *arguments: Any) -> None:
        """Start to load or compile in another thread. Only the shapes and dtypes of the arguments matter."""
        signature = _flattened(arguments)[1]

        def quietly() -> None:
            with suppress(Exception):  # the call that needs the program will raise it
                self._executable(signature)

        if signature not in self._prepared:
            self._prepared.add(signature)
            threading.Thread(target=quietly).start()

    def _executable(self, signature: Signature) -> Callable[..., Any]:
        with self._lock:  # the threads of a pass all ask at once
            return (_kept_on_cpu if self.device.platform == "cpu" else _kept_on_card)(self, signature)

    @precision_scope()
    def loaded_or_compiled(self, signature: Signature) -> Callable[..., Any]:
        structure, arrays = signature
        shapes = [(shape, str(dtype)) for shape, dtype in arrays]
        description = self.function, self.constants, self.accelerated, self.donated, structure, shapes
        key = program_cache.key_of(description, self.device)
        if key is not None and (loaded := program_cache.load(key, self.device)) is not None:
            return loaded
        program = self.lowered(signature).compile(self._options)
        if key is not None:
            program_cache.store(key, program)
        return program

    @property
    def _options(self) -> Any:
        return _CPU_OPTIONS if self.device.platform == "cpu" else None

    def lowered(self, signature: Signature) -> Any:
        structure, arrays = signature

        def flat(*leaves: jax.Array) -> Any:
            return self.function(*self.constants, *jax.tree.unflatten(structure, leaves))

        flat.__name__ = self.function.__name__
        there = make_single_device_sharding(self.device)
        with precision_scope(), targeting(self.device.platform):
            shapes = (jax.ShapeDtypeStruct(*array, sharding=there) for array in arrays)
            return jax.jit(flat, out_shardings=there, donate_argnums=range(self.donated)).lower(*shapes)


def _flattened(arguments: tuple[Any, ...]) -> tuple[list[Any], Signature]:
    leaves, structure = jax.tree.flatten(arguments)
    leaves = [leaf if hasattr(leaf, "dtype") else np.asarray(leaf) for leaf in leaves]
    return leaves, (structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))


def compiled(function: Callable[..., Any], device: Device, *constants: Hashable, donated: int = 0) -> Program:
    """`function` as a program for `device`, with its first arguments fixed."""
    return _program(function, constants, device, is_accelerator(device.platform), donated)


_program = lru_cache(1024)(Program)
# A CPU program takes up to several hundred memory maps, and a process crashes when Linux refuses it more than 65,530.
_kept_on_cpu = lru_cache(64)(Program.loaded_or_compiled)
_kept_on_card = lru_cache(512)(Program.loaded_or_compiled)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Flat:
    """A record of arrays as one float64 vector, which the host can read and add in one go."""

    values: Any
    structure: Any = field(metadata={"static": True})
    shapes: tuple[tuple[int, ...], ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, record: object) -> "Flat":
        leaves, structure = jax.tree.flatten(record)
        values = jnp.concatenate([jnp.ravel(leaf).astype(np.float64) for leaf in leaves])
        return cls(values, structure, tuple(jnp.shape(leaf) for leaf in leaves))

    def record(self, values: np.ndarray) -> Any:
        """The record that holds these `values`. Their leading axes carry over."""
        leaves, start = [], 0
        for shape in self.shapes:
            stop = start + math.prod(shape)
            leaves.append(values[..., start:stop].reshape(values.shape[:-1] + shape))
            start = stop
        return jax.tree.unflatten(self.structure, leaves)
