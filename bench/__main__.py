"""Run jaxglm beside its peers on the same data, check that they agree, and print a table."""

import argparse
import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bench import rows
from bench.data import Data

# In standard errors for the coefficients, and relative for the standard errors.
AGREEMENT = 0.01
HEADER = (
    "| Workload | Contender | Time | First call | Peak memory | Differs by | jaxglm is | Target |\n" + "|---" * 8 + "|"
)


def is_installed(needs: str) -> bool:
    kind, name = needs.split(":")
    if kind == "python":
        return importlib.util.find_spec(name) is not None
    if kind == "program" or not shutil.which("Rscript"):
        return shutil.which(name if kind == "program" else "Rscript") is not None
    check = f"stopifnot(nzchar(system.file(package='{name}')), nzchar(system.file(package='jsonlite')))"
    return subprocess.run(["Rscript", "-e", check], capture_output=True).returncode == 0


def write(data: Data, folder: Path, for_r: bool) -> None:
    for name, values in data.items():
        np.save(folder / name, values)
        if for_r:
            values.astype(np.float64).tofile(folder / f"{name}.bin")
    (folder / "shapes.json").write_text(json.dumps({name: values.shape for name, values in data.items()}))


def run(call: tuple[Any, ...], in_r: bool, folder: Path) -> dict[str, Any]:
    if in_r:
        # A loop has a process on each core already.
        threads = ["env", "OPENBLAS_NUM_THREADS=1", "OMP_NUM_THREADS=1"] * (call[2] > 1)
        command = [*threads, "Rscript", str(Path(__file__).with_name("peers.R")), str(folder), *map(str, call)]
    else:
        command = [sys.executable, "-m", "bench.measure", str(folder), call[0], json.dumps(call[1:])]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "report.json").read_text())


def difference(ours: dict[str, Any], theirs: dict[str, Any]) -> float:
    members = len(theirs["coef"])
    se = np.array(ours["se"][:members]) if ours["se"] else 0.05
    gaps = np.abs(np.subtract(theirs["coef"], ours["coef"][:members])) / se
    return float(np.max(gaps if theirs["se"] is None else [gaps, np.abs(theirs["se"] / se - 1)]))


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def memory(report: dict[str, Any], data: Data) -> str:
    """The input and what a call adds to it; for a large single fit, also as a multiple of X."""
    given = sum(values.nbytes for name, values in data.items() if name != "weights")
    if report["extra_bytes"] is None or given < 10**5:
        return ""
    peak = given + report["extra_bytes"]
    multiple = f" ({peak / data['X'].nbytes:.1f} X)" if data.keys() == {"X", "y"} else ""
    return f"{peak / 1e6:,.0f} MB{multiple}"


def compare(row: rows.Row, absent: set[str]) -> bool:
    """Print the lines of one row. Returns whether every peer agreed."""
    data, peers = row.make(), [peer for peer in row.peers if is_installed(peer.needs)]
    absent |= {peer.name for peer in row.peers if peer not in peers}
    with tempfile.TemporaryDirectory() as name:
        write(data, Path(name), any(peer.needs.startswith("R:") for peer in peers))
        ours = run(row.ours, False, Path(name))
        reports = [(peer.name, run(peer.call, peer.needs.startswith("R:"), Path(name))) for peer in peers]
    print("|", row.title, "| **jaxglm** |", duration(ours["seconds"]), "|", duration(ours["first"]), end=" | ")
    print(memory(ours, data), "| | | |")
    for _, report in reports:
        for field in ("seconds", "first"):
            report[field] *= len(ours["coef"]) / len(report["coef"])
    for place, (peer, report) in enumerate(sorted(reports, key=lambda item: item[1]["seconds"])):
        ratio = report["seconds"] / ours["seconds"]
        verdict = f"{row.target:.2g}x, {'met' if ratio >= row.target else 'MISSED'}" if row.target and not place else ""
        cells = [
            peer,
            duration(report["seconds"]),
            duration(report["first"]),
            memory(report, data),
            f"{difference(ours, report):.0e}",
        ]
        print("| |", " | ".join([*cells, f"{ratio:.3g}x" if place else f"**{ratio:.3g}x**", verdict]), "|", flush=True)
    return all(difference(ours, report) <= AGREEMENT for _, report in reports)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        help=f"any of: {', '.join(rows.TABLES | rows.CPU | rows.gpu_rows(1))}; by default the CPU rows",
    )
    parser.add_argument("--gpu", action="store_true", help="run the GPU rows, on JAX's default device")
    parser.add_argument("--shrink", type=int, default=1, help="divide the size of the GPU rows, for a small device")
    arguments = parser.parse_args()
    gpu = rows.gpu_rows(arguments.shrink)
    known, names = rows.CPU | gpu, arguments.rows or list(gpu if arguments.gpu else rows.CPU)
    names = [name for asked in names for name in rows.TABLES.get(asked, [asked])]
    if unknown := set(names) - set(known):
        parser.error(f"unknown rows: {', '.join(unknown)}")
    print(HEADER, flush=True)
    absent: set[str] = set()
    disagreeing = [name for name in names if not compare(known[name], absent)]
    if arguments.shrink > 1:
        print(f"\nThe GPU rows ran at 1/{arguments.shrink} of the size in their titles.")
    print("\nAbsent peers:", ", ".join(sorted(absent)) or "none")
    print("Rows that disagree:", ", ".join(disagreeing) or "none")
    return 1 if disagreeing else 0


if __name__ == "__main__":
    sys.exit(main())
