"""Times one Python contender in a process of its own: python -m bench.measure FOLDER CALLS FUNCTION ARGUMENTS.

CALLS is "first" for the first call alone, "both" for later calls too, and "ordinary" for a peer.
"""

import json
import pkgutil
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# A peer's call that takes this long is not repeated, as warming up makes no difference to it. Numba can take 10 s.
_LONG_SECONDS = 20
_SECONDS_FOR_REPEATS, _MOST_REPEATS = 0.4, 9


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    answers = call()
    return time.perf_counter() - started, answers


def repeated(call: Callable[[], Any]) -> float:
    """The median time of as many calls as are cheap, and at least one."""
    times = [timed(call)[0]]
    while sum(times) < _SECONDS_FOR_REPEATS and len(times) < _MOST_REPEATS:
        times.append(timed(call)[0])
    return statistics.median(times)


def main(folder: Path, calls: str, function: str, arguments: list[Any]) -> None:
    warnings.simplefilter("ignore")
    data = {path.stem: np.load(path) for path in folder.glob("*.npy")}
    call = pkgutil.resolve_name(function if ":" in function else f"bench.contenders:{function}")(data, *arguments)
    first, (coef, se) = timed(call)
    once = calls == "first" or (calls == "ordinary" and first > _LONG_SECONDS)
    (folder / "report.json").write_text(json.dumps({"first": first, "seconds": first if once else repeated(call)}))
    answers = {name: np.atleast_2d(part) for name, part in (("coef", coef), ("se", se)) if part is not None}
    np.savez(folder / "answers.npz", **({} if calls == "first" else answers))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], json.loads(sys.argv[4]))
