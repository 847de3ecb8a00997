"""Time and memory as the rows, or the members of a batch, grow; and how soon a limit refuses.

Run as `python -m bench.scaling`.
"""

import ctypes
import gc
import re
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxglm as jg
from bench import data
from bench.measure import timed

_STATUS = Path("/proc/self/status")


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", _STATUS.read_text())[0])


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


def cost(call: Callable[[], Any]) -> tuple[float, float]:
    """Seconds, and the megabytes that the call adds, once compiled."""
    call()
    return statistics.median(timed(call)[0] for _ in range(3)), (extra_memory(call) or np.nan) / 1e6


def rows() -> None:
    print("| Rows x 16 | Family | Time | Per row | Added memory | Per row |\n" + "|---" * 6 + "|")
    for family, kind in (("bernoulli", "binary"), ("categorical", "nominal"), ("cumulative", "ordinal")):
        for n in (10**5, 10**6, 10**7):
            seconds, megabytes = cost(partial(jg.fit_arrays, *data.single(n, 16, kind).values(), family))
            per_row = f"{1e9 * seconds / n:.0f} ns", f"{1e6 * megabytes / n:.0f} B"
            print(f"| {n:,} | {family} | {seconds:.3f} s | {per_row[0]} | {megabytes:,.0f} MB | {per_row[1]} |")


def members() -> None:
    print("\n| Members | Call | Time | Added memory | The results alone |\n" + "|---" * 5 + "|")
    small = data.single(200, 2, "binary")
    fit, rng = jg.fit_arrays(small["X"], small["y"], "bernoulli"), np.random.default_rng(0)
    for n in (10**4, 10**6):
        X, y = np.broadcast_to(small["X"], (n, 200, 2)), rng.integers(2, size=(n, 200), dtype=np.int8)
        X.flags.writeable = y.flags.writeable = False  # or else fit_stacked would copy them
        for name, call, result_values in (
            ("bootstrap", partial(jg.bootstrap, fit, n, progress=False), 4),
            ("scan", partial(jg.scan, fit, y.T, "wald", progress=False), 12),
            ("fit_stacked", partial(jg.fit_stacked, X, y, "bernoulli", progress=False), 14),
        ):
            if n == 10**4:
                call()  # compiles
            seconds, added = timed(partial(extra_memory, call))
            results = 8 * n * result_values
            print(
                f"| {n:,} | `{name}` | {seconds:.2f} s | {(added or np.nan) / 1e6:,.0f} MB | {results / 1e6:,.0f} MB |"
            )


def refusals() -> None:
    print("\n| Past a limit, on 1M rows | Refused in |\n|---|---|")
    table = pd.DataFrame(data.single(10**6, 1, "binary")["X"], columns=["x"]).assign(
        y=lambda d: d.x > 0, id=lambda d: d.index // 4
    )
    for formula, family in (("x ~ y", "cumulative"), ("y ~ C(id)", "bernoulli"), ("y ~ C(id % 4000)", "bernoulli")):
        started = time.perf_counter()
        with suppress(jg.DataError):
            jg.fit(formula, table, family)
            raise AssertionError(f"{formula} was not refused")
        print(f"| `{formula}`, {family} | {time.perf_counter() - started:.2f} s |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", jg.FitWarning)
    refusals()
    print()
    rows()
    members()
