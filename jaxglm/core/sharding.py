"""Letting the public functions take arrays on a mesh with explicit axes, such as `jax.make_mesh` gives."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
from jax.sharding import NamedSharding, PartitionSpec, auto_axes

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def on_any_mesh(per_row: bool = False) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Explicit axes refuse every sum over sharded rows, so inside the function the compiler is left to place them.

    A result `per_row` is sharded as the rows are, and any other is replicated.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        call: Callable[..., Result] = function

        @wraps(function)
        def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            given: dict[int | str, Any] = dict(enumerate(arguments)) | keywords
            names = [
                name
                for name, value in given.items()
                if isinstance(value, jax.Array) and jax.typeof(value).sharding.mesh.explicit_axes
            ]
            if not names:
                return function(*arguments, **keywords)

            def inside(*arrays: jax.Array) -> Result:
                cast = given | dict(zip(names, arrays, strict=True))
                return call(*(cast[place] for place in range(len(arguments))), **{key: cast[key] for key in keywords})

            widest = jax.typeof(max((given[name] for name in names), key=lambda array: array.ndim)).sharding
            placed = NamedSharding(widest.mesh, PartitionSpec(*widest.spec[: int(per_row)]))
            placing: Callable[..., Any] = auto_axes(inside, out_sharding=placed)
            return placing(*(given[name] for name in names))

        return run

    return decorate
