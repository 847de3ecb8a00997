"""Letting the public functions take arrays on a mesh with explicit axes, such as `jax.make_mesh` gives."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
from jax.sharding import NamedSharding, PartitionSpec, auto_axes

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def on_any_mesh(per_row: bool = False) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Such axes refuse every sum over sharded rows, so the compiler is left to place them. A total is replicated."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            given: dict[Any, Any] = dict(enumerate(arguments)) | keywords
            names = [
                name
                for name, value in given.items()
                if isinstance(value, jax.Array) and jax.typeof(value).sharding.mesh.explicit_axes
            ]
            if not names:
                return function(*arguments, **keywords)

            def inside(*arrays: jax.Array) -> Any:
                cast, call = given | dict(zip(names, arrays, strict=True)), function
                return call(
                    *(cast[place] for place in range(len(arguments))), **{name: cast[name] for name in keywords}
                )  # pyright: ignore[reportCallIssue]

            widest = jax.typeof(max((given[name] for name in names), key=lambda array: array.ndim)).sharding
            placed = NamedSharding(widest.mesh, PartitionSpec(*widest.spec[: int(per_row)]))
            return auto_axes(inside, out_sharding=placed)(*(given[name] for name in names))  # pyright: ignore

        return run

    return decorate
