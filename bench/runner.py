"""Runs the contenders of one row, each in a new process, and compares their answers."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.data import Data
from bench.rows.row import Contender, Row

#: The data that fill the cache are drawn afresh, and are this many times as large.
OTHER_SIZE = 1.02
#: In standard errors for the coefficients, and relative for the standard errors.
AGREEMENT = 0.01
_WITHOUT_ERRORS = 0.05  # stands in for a standard error


class Report(NamedTuple):
    first: float
    seconds: float
    coef: np.ndarray | None = None  # with a row for each member
    se: np.ndarray | None = None


class Result(NamedTuple):
    """The seconds that one row took."""

    first: float  # in a new process, with a cache that other data have filled
    second: float
    empty: float  # in a new process, with an empty cache
    peer: str | None = None  # the fastest
    peer_seconds: float | None = None
    difference: float | None = None  # the largest from any peer; None if they did not run this time

    @property
    def starts_quickly(self) -> bool:
        return self.first <= 1.25 * self.second + 0.15

    @property
    def disagrees(self) -> bool:
        return self.difference is not None and not self.difference <= AGREEMENT


def measure(row: Row, peers: list[Contender], shrink: int = 1) -> Result:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write(row.make(OTHER_SIZE, shrink), folder, for_r=False)
        empty = _in_python(row.ours, "first", folder).first
        _write(row.make(1, shrink), folder, for_r=any(peer.is_in_r for peer in peers))
        ours = _in_python(row.ours, "both", folder)
        reports = {
            peer.name: _in_r(peer, folder) if peer.is_in_r else _in_python(peer.call, "ordinary", folder)
            for peer in peers
        }
    if not peers:
        return Result(ours.first, ours.seconds, empty)
    # A loop over the first members is scaled up to all of them.
    seconds = {name: report.seconds * len(ours.coef) / len(report.coef) for name, report in reports.items()}
    fastest = min(seconds, key=seconds.__getitem__)
    difference = float(np.max([_difference(ours, report) for report in reports.values()]))
    return Result(ours.first, ours.seconds, empty, fastest, seconds[fastest], difference)


@cache
def is_installed(needs: str) -> bool:
    kind, name = needs.split(":")
    if kind == "python":
        return importlib.util.find_spec(name) is not None
    if kind == "program" or not shutil.which("Rscript"):
        return shutil.which(name if kind == "program" else "Rscript") is not None
    check = f"stopifnot(nzchar(system.file(package='{name}')), nzchar(system.file(package='jsonlite')))"
    return subprocess.run(["Rscript", "-e", check], capture_output=True).returncode == 0


def duration(seconds: float) -> str:
    return f"{seconds:,.0f} s" if seconds > 99 else f"{seconds:.3g} s" if seconds > 0.999 else f"{1e3 * seconds:.3g} ms"


def _write(data: Data, folder: Path, for_r: bool) -> None:
    for name, values in data.items():
        np.save(folder / name, values)
        if for_r:
            values.astype(np.float64).tofile(folder / f"{name}.bin")
    (folder / "shapes.json").write_text(json.dumps({name: values.shape for name, values in data.items()}))


def _in_python(call: tuple[Any, ...], calls: str, folder: Path) -> Report:
    """The row has a cache of its own, and JAX's is off."""
    command = [sys.executable, "-m", "bench.measure", str(folder), calls, call[0], json.dumps(call[1:])]
    caches = {"JAXGLM_CACHE": str(folder / "cache"), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | caches)
    with np.load(folder / "answers.npz") as answers:
        return Report(**json.loads((folder / "report.json").read_text()), **answers)


def _in_r(peer: Contender, folder: Path) -> Report:
    # A loop has a process on each core already.
    threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"} if peer.call[2] > 1 else {}
    arguments = map(str, (Path(__file__).with_name("peers.R"), folder, *peer.call, peer.needs.removeprefix("R:")))
    subprocess.run(["Rscript", *arguments], check=True, stdout=subprocess.DEVNULL, env=os.environ | threads)
    found = json.loads((folder / "report.json").read_text())
    coef, se = (None if found[part] is None else np.array(found[part], float) for part in ("coef", "se"))
    return Report(found["first"], found["seconds"], coef, se)


def _difference(ours: Report, theirs: Report) -> float:
    """The largest gap in any answer. It is NaN if one of them is."""
    members = len(theirs.coef)
    if theirs.coef.shape != ours.coef[:members].shape:
        return np.inf
    se = _WITHOUT_ERRORS if ours.se is None else ours.se[:members]
    gaps = np.abs(theirs.coef - ours.coef[:members]) / se
    return float(np.max(gaps if theirs.se is None else [gaps, np.abs(theirs.se / se - 1)]))
