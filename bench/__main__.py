"""Run jaxglm beside its fastest peer on the same data, check that they agree, and print a Markdown table."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from bench import rows
from bench.runner import Result, duration, is_installed, measure

_COLUMNS = "Work", "First call", "Second call", "Empty cache", "Fastest peer", "Its time"
_RATIOS = "Speed-up, first", "Speed-up, second", "Target, second"
HEADER = f"| {' | '.join(_COLUMNS + _RATIOS)} |\n|---|--:|--:|--:|---|--:|--:|--:|---|"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 9.95 else f"{ratio:.1f}x" if ratio >= 1 else f"{ratio:.2g}x"


def line(row: rows.Row, result: Result) -> str:
    cells = [row.title, f"**{duration(result.first)}**", duration(result.second), duration(result.empty)]
    if (theirs := result.peer_seconds) is None:
        return f"| {' | '.join(cells)} | | | | | |"
    target = f"{row.target:g}x{'' if theirs / result.second >= row.target else ', missed'}" if row.target else ""
    cells += [f"{result.peer}{' †' * (result.difference is None)}", duration(theirs)]
    cells += [f"**{times(theirs / result.first)}**", times(theirs / result.second), target]
    return f"| {' | '.join(cells)} |"


def saved(folder: Path, name: str) -> Result | None:
    path = folder / f"{name}.json"
    return Result(**json.loads(path.read_text())) if path.exists() else None


def run(name: str, arguments: argparse.Namespace) -> Result:
    """Measure a row and save it. Where no peer runs, the peer's time from an earlier run is kept."""
    row, folder = rows.ALL[name], arguments.results
    wanted = [] if arguments.ours_only else row.peers if arguments.all_peers else row.peers[:1]
    for peer in (peer for peer in wanted if not is_installed(peer.needs)):
        print(f"{name}: {peer.name} is not installed.", file=sys.stderr)
    result = measure(row, [peer for peer in wanted if is_installed(peer.needs)], arguments.shrink)
    if result.peer is None and (earlier := saved(folder, name)):
        result = result._replace(peer=earlier.peer, peer_seconds=earlier.peer_seconds)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps(result._asdict()))
    return result


def run_all(names: list[str], arguments: argparse.Namespace) -> dict[str, Result]:
    """A row that fails does not stop the others."""
    results, started = {}, time.perf_counter()
    for name in sorted(names, key=rows.SLOW.__contains__):
        try:
            results[name] = run(name, arguments)
            outcome = line(rows.ALL[name], results[name])
        except subprocess.CalledProcessError:
            outcome = "failed"
        print(f"[{time.perf_counter() - started:4.0f} s] {name} {outcome}", file=sys.stderr, flush=True)
    return results


def print_table(results: dict[str, Result]) -> None:
    print(HEADER)
    for heading, part in rows.TABLES.items():
        if names := [name for name in part if name in results]:
            print(f"| *{heading.capitalize()}* |" + " |" * 8)
            print(*(line(part[name], results[name]) for name in names), sep="\n")
    if any(result.peer and result.difference is None for result in results.values()):
        print("\n† Timed in an earlier run.")


def parse() -> tuple[list[str], argparse.Namespace]:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add, groups = parser.add_argument, rows.TABLES | {"slow": rows.SLOW}
    add("rows", nargs="*", help=f"any of {', '.join(groups | rows.ALL)}; by default all")
    add("--skip", nargs="+", default=[], metavar="ROW", help="leave these rows out")
    add("--ours-only", action="store_true", help="run no peer")
    add("--all-peers", action="store_true", help="run every peer, not only the one that was fastest")
    add("--table", action="store_true", help="run nothing, and print the table of the saved results")
    add("--results", type=Path, help="the folder in which each row is saved as it ends; by default build/benchmark")
    add("--shrink", type=int, default=1, help="divide the size of the data, to try the benchmark out")
    arguments = parser.parse_args()
    default = "benchmark" if arguments.shrink == 1 else f"benchmark-shrunk-{arguments.shrink}"
    arguments.results = arguments.results or Path("build", default)
    names, skipped = (
        [name for one in asked for name in groups.get(one, [one])]
        for asked in (arguments.rows or rows.ALL, arguments.skip)
    )
    if unknown := {*names, *skipped} - set(rows.ALL):
        parser.error(f"unknown rows: {', '.join(unknown)}")
    return [name for name in names if name not in skipped], arguments


def main() -> int:
    names, arguments = parse()
    if arguments.table:
        results = {name: result for name in names if (result := saved(arguments.results, name))}
    else:
        results = run_all(names, arguments)
    print_table(results)
    absent = [name for name in names if name not in results]
    wrong = [f"{name} ({result.difference:.1g})" for name, result in results.items() if result.disagrees]
    slow = [name for name, result in results.items() if not result.starts_quickly]
    remarks = {"No result": absent, "Disagree": wrong, "First call over 1.25 times the second plus 0.15 s": slow}
    for remark, listed in remarks.items():
        print(f"{remark}: {', '.join(listed) or 'none'}", file=sys.stderr)
    return 1 if absent or wrong else 0


if __name__ == "__main__":
    sys.exit(main())
