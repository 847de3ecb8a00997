"""What the hardware allows for the three large fits: python -m bench.floor."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count

import numpy as np

import jaxglm as jg
from bench.rows import ALL


def least_seconds(call: Callable[[], object]) -> float:
    def once() -> float:
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return min(once() for _ in range(6))


def main() -> None:
    """Any fit with standard errors reads X once, and forms half of each weighted Gram matrix."""
    square, long = np.ones((2000, 2000)), np.ones(2**26)
    with ThreadPoolExecutor() as pool:
        bandwidth = long.nbytes / least_seconds(lambda: list(pool.map(np.max, np.array_split(long, cpu_count() or 1))))
    rate = 2 * len(square) ** 3 / least_seconds(lambda: square @ square[::-1].copy())
    print(f"Reading: {bandwidth / 1e9:.0f} GB/s. Matrix products: {rate / 1e9:.0f} GFLOP/s.\n")
    print("| Workload | Floor | jaxglm, at its best | Distance |\n" + "|---" * 4 + "|")
    for name, n_grams in (("bernoulli", 1), ("categorical", 10), ("cumulative", 1)):
        X, y = ALL[name].make().values()
        floor = X.nbytes / bandwidth + n_grams * X.size * X.shape[1] / rate
        ours = least_seconds(lambda X=X, y=y, name=name: jg.fit_arrays(X, y, name).se)
        print(f"| {ALL[name].title} | {1000 * floor:.0f} ms | {1000 * ours:.0f} ms | {ours / floor:.0f}x |")


if __name__ == "__main__":
    main()
