"""Fits from Parquet through Dask: python -m bench.partitioned. It writes 6.5 GB to a temporary folder."""

import multiprocessing
import os
import resource
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.callbacks import Callback
from distributed import Client, LocalCluster

from bench import data

N_COLUMNS, PARTITION_ROWS = 16, 500_000
COLUMNS = [f"x{j}" for j in range(N_COLUMNS)]


def write(folder: Path, n_rows: int) -> list[Path]:
    slopes, paths = np.random.default_rng(0).normal(size=N_COLUMNS) / 4, []
    for number in range(n_rows // PARTITION_ROWS):
        rng = np.random.default_rng(number)
        X = data.predictors(rng, PARTITION_ROWS, N_COLUMNS)
        y = (X @ slopes + rng.logistic(size=len(X)) > 0).astype(np.int8)
        paths.append(folder / f"{number:04}.parquet")
        pd.DataFrame(X, columns=COLUMNS).assign(y=y).to_parquet(paths[-1], compression=None, use_dictionary=False)
    # Otherwise the first contender alone would pay for finishing the writes and filling the cache.
    os.sync()
    for path in paths:
        path.read_bytes()
    return paths


def ours(table: Any) -> np.ndarray:
    import jaxglm as jg

    return jg.fit("y ~ .", table, "bernoulli").coef.to_numpy()


def dask_glm(table: Any, in_memory: bool = False) -> np.ndarray:
    """By Newton's method. Both arrays come from one, so that a pass reads each file once."""
    from dask_glm.algorithms import newton

    both = table.assign(one=1.0)[["y", "one", *COLUMNS]].to_dask_array(lengths=[PARTITION_ROWS] * table.npartitions)
    both = both.persist() if in_memory else both
    return newton(both[:, 1:], both[:, 0], tol=1e-5)


def dask_glm_in_memory(table: Any) -> np.ndarray:
    return dask_glm(table, in_memory=True)


def measure(fit: Callable[[Any], np.ndarray], paths: list[Path], n_workers: int, repeats: int) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    with ExitStack() as stack:
        if n_workers:
            address = "127.0.0.1:0"
            settings: Any = {"dashboard_address": None, "worker_dashboard_address": address, "silence_logs": 50}
            settings["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": address}
            cluster = LocalCluster(n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", **settings)
            client = stack.enter_context(Client(stack.enter_context(cluster)))
            for core, worker in enumerate(client.nthreads()):
                client.run(pin_to, core, workers=[worker])
        passes, times = [], []
        for _ in range(repeats):
            passes.clear()
            started = time.perf_counter()
            with Callback(start=passes.append):
                coef = fit(dd.read_parquet(paths))
            times.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return {"times": times, "coef": coef, "passes": len(passes), "peak": peak}


def pin_to(core: int) -> None:
    """One worker would otherwise use every core, through the thread pools of jaxglm and Arrow."""
    cores = sorted(os.sched_getaffinity(0))
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {cores[core % len(cores)]})


def main() -> None:
    print("| Rows x 16 | Scheduler | Contender | Time | First call | Passes | Peak memory |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        paths = write(Path(folder), 50_000_000)
        runs = [
            *((fit, paths, 0, 1) for fit in (ours, dask_glm)),
            *((fit, paths[:20], n_workers, 2) for n_workers in (0, 2) for fit in (ours, dask_glm_in_memory)),
            (ours, paths[:20], 1, 2),
        ]
        answers = {}
        for fit, files, n_workers, repeats in runs:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                found = process.submit(measure, fit, files, n_workers, repeats).result()
            np.testing.assert_allclose(found["coef"], answers.setdefault(len(files), found["coef"]), atol=1e-6)
            cells = [
                f"{len(files) * PARTITION_ROWS / 1e6:.0f}M",
                f"{n_workers} worker{'s' * (n_workers > 1)}" if n_workers else "default",
                "**jaxglm**" if fit is ours else "dask-glm" + ", held in memory" * (fit is dask_glm_in_memory),
                *(f"{seconds:.1f} s" for seconds in (found["times"][-1], found["times"][0])),
                str(found["passes"]) if fit is ours and not n_workers else "",
                "" if n_workers else f"{found['peak']:.2f} GB",
            ]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
