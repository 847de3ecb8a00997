"""A user's function as it was when it was passed, whatever happens later to the variables that it reads."""

import copy
import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun, subjaxprs

from jaxglm.core.backend import Array
from jaxglm.errors import DataError

UserFunction = Callable[..., Any]
#: Takes a user's function and example arguments, and gives a function to use in its place.
FunctionChange = Callable[[UserFunction, tuple[object, ...]], UserFunction]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The function as JAX traced it, with a copy of each number that it read.

    Snapshots are equal if the same code computes the same thing. So a compiled program never goes stale, and a closure
    that is made anew for each call still reuses one.
    """

    #: Where it closes over traced values, just its code, so that the caches of JAX keep no tracer alive.
    source: Any
    #: A hash of the operations and the numbers.
    digest: str
    examples: tuple[jax.ShapeDtypeStruct, ...]
    #: Whether JAX allowed float64 at the time.
    x64: bool
    #: Its constants are None where they are `traced`. The program itself is None after unpickling.
    program: ClosedJaxpr | None
    #: What it closes over from a transformation that is under way, such as the variable of a `grad`.
    traced: tuple[Array, ...] = ()

    @classmethod
    def of(cls, function: UserFunction, examples: tuple[object, ...]) -> "Snapshot":
        if isinstance(function, Snapshot):
            return function
        # A new wrapper, as JAX would remember its first trace of the function itself.
        program = jax.make_jaxpr(lambda *values: jnp.asarray(function(*values)))(*examples)
        traced = tuple(value for value in program.consts if isinstance(value, Tracer))
        constants = [None if isinstance(value, Tracer) else _copied(value) for value in program.consts]
        digest = hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", str(program.jaxpr)).encode())
        for value in (*constants, *_detach_inner_constants(program.jaxpr)):
            digest.update(_bytes_of(value))
        shapes = tuple(jax.ShapeDtypeStruct.like(value) for value in program.in_avals)
        source = _code_of(function) if traced else function
        return cls(source, digest.hexdigest(), shapes, _is_x64(), program.replace(consts=constants), traced)

    def __call__(self, *arguments: Array) -> Array:
        if self.program is None or self.x64 != _is_x64():
            return self._unchanged_source()(*arguments)
        if np.ndim(arguments[0]) > len(self.examples[0].shape):  # a link is applied to each element
            return jax.vmap(self)(*arguments).astype(arguments[0].dtype)
        traced = iter(self.traced)
        program = self.program.replace(consts=[next(traced) if one is None else one for one in self.program.consts])
        cast = (
            value if value.dtype == example.dtype else value.astype(example.dtype)
            for value, example in zip(map(jnp.asarray, arguments), self.examples, strict=True)
        )
        return jaxpr_as_fun(program)(*cast)[0]

    def closing_over(self, traced: tuple[Array, ...]) -> "Snapshot":
        return replace(self, traced=traced)

    def _unchanged_source(self) -> UserFunction:
        """In another process or precision the function must be read again, which is only right if it is the same."""
        with jax.enable_x64(self.x64):
            if Snapshot.of(self.source, self.examples).digest != self.digest:
                raise DataError(
                    f"{getattr(self.source, '__name__', 'Your function')} reads a variable that has changed since "
                    "the model was fitted. Restore the variable, or fit the model again."
                )
        return self.source

    @property
    def _identity(self) -> tuple[object, str, bool]:
        """The code is part of it because the digest cannot see a custom derivative rule."""
        return _code_of(self.source), self.digest, self.x64

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self.digest)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "program": None}


def _code_of(function: object) -> object:
    return _code_of(function.func) if isinstance(function, partial) else getattr(function, "__code__", function)


def _detach_inner_constants(jaxpr: Jaxpr) -> Iterator[Array]:
    """Yield the scalars and the constants of inner `jit`s, after replacing each with a copy.

    JAX keeps them as views of the user's NumPy arrays, and the text of a program does not show them all.
    """
    for equation in jaxpr.eqns:
        for literal in (operand for operand in equation.invars if isinstance(operand, Literal)):
            literal.val = _copied(literal.val)
            yield literal.val
        for inner in equation.params.values():
            if isinstance(inner, ClosedJaxpr) and inner.consts:
                inner.consts[:] = map(_copied, inner.consts)
                yield from inner.consts
    for inner in subjaxprs(jaxpr):
        yield from _detach_inner_constants(inner)


def _copied(value: Array) -> Array:
    return value if isinstance(value, jax.Array) else copy.deepcopy(value)


def _bytes_of(value: Array | None) -> bytes:
    if value is None:
        return b"traced"
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            value = jax.random.key_data(value)
    return np.asarray(value).tobytes()


def _is_x64() -> bool:
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64
