"""Times one Python contender in a process of its own: python -m bench.measure FOLDER FUNCTION ARGUMENTS."""

import ctypes
import gc
import json
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench import contenders

_STATUS = Path("/proc/self/status")
_LONG_SECONDS = 10


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", _STATUS.read_text())[0])


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    answers = call()
    return time.perf_counter() - started, answers


def extra_memory(call: Callable[[], Any]) -> int | None:
    """The most that one call adds to the process. Linux only."""
    if not _STATUS.exists():
        return None
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    call()
    return _resident("VmHWM") - before


def measure(call: contenders.Call) -> dict[str, Any]:
    first, (coef, se) = timed(call)
    times = [timed(call)[0] for _ in range(1 if first > _LONG_SECONDS else 3)]
    while sum(times) < 2 and len(times) < 11:
        times.append(timed(call)[0])
    coef, se = (None if part is None else np.atleast_2d(part).tolist() for part in (coef, se))
    return {
        "first": first,
        "seconds": statistics.median(times),
        "extra_bytes": None if first > _LONG_SECONDS else extra_memory(call),
        "coef": coef,
        "se": se,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, function, arguments = Path(sys.argv[1]), getattr(contenders, sys.argv[2]), json.loads(sys.argv[3])
    data = {path.stem: np.load(path) for path in folder.glob("*.npy")}
    (folder / "report.json").write_text(json.dumps(measure(function(data, *arguments))))
