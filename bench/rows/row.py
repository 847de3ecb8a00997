"""A row of the benchmark: the data, jaxglm's call, and its peers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bench import data

_LEAST_SHRUNK = 2000


@dataclass(frozen=True)
class Contender:
    name: str
    needs: str  # "python:module", "R:package" or "program:name"
    call: tuple[Any, ...]  # a function of `contenders` with its arguments, or the arguments of peers.R

    @property
    def is_in_r(self) -> bool:
        return self.needs.startswith("R:")


class Source:
    """A function of `bench.data` with its arguments, of which the first is the number of rows or groups."""

    def __init__(self, function: Callable[..., data.Data], size: int, *arguments: Any) -> None:
        self.function, self.size, self.arguments = function, size, arguments

    def __call__(self, factor: float = 1, shrink: int = 1) -> data.Data:
        """Each size has a seed of its own, so a `factor` gives other data."""
        size = max(self.size // shrink, min(self.size, _LEAST_SHRUNK))
        return self.function(round(factor * size), *self.arguments)


@dataclass(frozen=True)
class Row:
    title: str
    make: Source
    ours: tuple[Any, ...]
    peers: list[Contender]  # the fastest first
    target: float | None = None  # times the fastest peer's speed, on the second call


_R_PACKAGES = {
    "rms": "lrm.fit orm.fit",
    "ordinal": "clm.fit clm.nominal clm.scale",
    "VGAM": "acat sratio cumulative",
    "stats": "confint confint.each drop1",
    "MASS": "stepAIC",
    "marginaleffects": "avg_slopes",
}
_R_NAMES = {"clm.nominal": "clm.fit", "clm.scale": "clm.fit", "confint.each": "confint"}


def in_r(peer: str, shape: str = "single", members: int = 1, link: str = "logit") -> Contender:
    package = next((package for package, peers in _R_PACKAGES.items() if peer in peers.split()), peer)
    name = peer if peer == package else f"{package}::{_R_NAMES.get(peer, peer)}"
    return Contender(name, f"R:{package}", (peer, shape, members, link))


def sklearn(solver: str, tol: float) -> Contender:
    return Contender(f"scikit-learn {solver}", "python:sklearn", ("sklearn", solver, tol))


def sklearn_other(name: str, **settings: Any) -> Contender:
    return Contender(
        f"scikit-learn {settings.get('solver', name)}", "python:sklearn", ("sklearn_other", name, settings)
    )


def glum(*call: Any) -> Contender:
    return Contender("glum", "python:glum", ("glum", *call))


def statsmodels(*call: Any) -> Contender:
    return Contender("statsmodels", "python:statsmodels", call)


def ordinal_loops(shape: str, members: int, fastest: str) -> list[Contender]:
    return [in_r(peer, shape, members) for peer in dict.fromkeys((fastest, "lrm.fit", "orm.fit", "clm.fit"))]
