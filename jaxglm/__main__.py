"""`python -m jaxglm`: fit a built-in table, print the summary and bootstrap it."""

import time

import jaxglm as jg
from jaxglm.engine.placement import Placement

REPLICATES = 10_000


def main() -> None:
    started = time.perf_counter()
    fit = jg.fit("ideology ~ party", jg.datasets.ideology(), jg.Cumulative(), weights="count")
    print(fit.summary())
    fitted = time.perf_counter()
    intervals = jg.bootstrap(fit, REPLICATES, seed=0).confint()
    print(f"\n95% percentile intervals from {REPLICATES:,} bootstrap replicates\n{intervals.round(4)}")
    print(
        f"\nOn {Placement.choose()}: the fit took {fitted - started:.2f} s and the bootstrap "
        f"{time.perf_counter() - fitted:.2f} s, both including compilation."
    )


if __name__ == "__main__":
    main()
