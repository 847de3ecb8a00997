"""The few operations that differ between NumPy and traced JAX, and between a CPU and an accelerator.

With them the Newton step is written once. It runs under `jit` and `vmap` in `core.fit` and in batches, and on NumPy
in a single fit, where it then compiles nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import special

#: A NumPy array on the host, or a JAX array that may be traced.
Array: TypeAlias = np.ndarray | jax.Array
Scalar: TypeAlias = Array | float

State = TypeVar("State")
Arguments = ParamSpec("Arguments")

#: Every other platform is treated as an accelerator. Tests empty this set to take the GPU's branches on a CPU.
HOST_PLATFORMS = {"cpu"}
_target: ContextVar[str | None] = ContextVar("target", default=None)


def namespace(array: object) -> Any:
    """The module, `numpy` or `jax.numpy`, whose functions suit this array."""
    return jnp if isinstance(array, jax.Array) else np


def log_gamma(values: Array) -> Array:
    return lax.lgamma(values) if namespace(values) is jnp else special.gammaln(values)


def while_loop(xp: Any, unfinished: Callable[[State], Scalar], body: Callable[[State], State], state: State) -> State:
    if xp is jnp:
        return lax.while_loop(unfinished, body, state)
    while unfinished(state):
        state = body(state)
    return state


def choose(condition: Array | np.bool_ | bool, chosen: State, otherwise: State) -> State:
    """One of two records, by a condition that may be traced."""
    if namespace(condition) is jnp:
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)
    return chosen if condition else otherwise


def is_accelerator(platform: str) -> bool:
    return platform not in HOST_PLATFORMS


def targets_accelerator() -> bool:
    """Whether the code that is being traced will run on an accelerator."""
    return is_accelerator(_target.get() or jax.default_backend())


@contextmanager
def targeting(platform: str) -> Iterator[None]:
    """Trace for this platform. A GPU rounds float32 products to ten bits unless it is asked not to."""
    token = _target.set(platform)
    try:
        # On a CPU, asking selects slow kernels and gains nothing.
        with jax.default_matmul_precision("highest" if is_accelerator(platform) else None):
            yield
    finally:
        _target.reset(token)


def full_precision(function: Callable[Arguments, State]) -> Callable[Arguments, State]:
    """Decorate a function that the user's own `jit` or `grad` may trace, so that its products keep every digit."""

    @wraps(function)
    def precise(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> State:
        with targeting(_target.get() or jax.default_backend()):
            return function(*arguments, **keywords)

    return precise
