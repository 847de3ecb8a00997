"""A row of the benchmark: the data, jaxglm's call, and its peers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bench import data


@dataclass(frozen=True)
class Contender:
    name: str
    needs: str  # "python:module", "R:package" or "program:name"
    call: tuple[Any, ...]  # a function of `contenders` with its arguments, or the arguments of peers.R


@dataclass(frozen=True)
class Row:
    title: str
    make: Callable[[], data.Data]
    ours: tuple[Any, ...]
    peers: list[Contender]
    target: float | None = None  # times the fastest peer's speed


_R_PACKAGES = {
    "rms": "lrm.fit orm.fit",
    "ordinal": "clm.fit clm.nominal clm.scale",
    "VGAM": "acat sratio cumulative",
    "stats": "confint drop1",
    "MASS": "stepAIC",
    "marginaleffects": "avg_slopes",
}


def in_r(peer: str, shape: str = "single", members: int = 1, link: str = "logit") -> Contender:
    package = next((package for package, peers in _R_PACKAGES.items() if peer in peers.split()), peer)
    return Contender(f"{package}::{peer}", f"R:{package}", (peer, shape, members, link))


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


def ordinal_loops(shape: str, members: int) -> list[Contender]:
    return [in_r(peer, shape, members) for peer in ("lrm.fit", "orm.fit", "clm.fit")]
