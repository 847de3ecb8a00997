"""How often the bootstrap's 95% intervals cover the truth, and how they compare with those of R's boot.

Run as `python -m bench.coverage`.
"""

import subprocess
import warnings

import numpy as np
import pandas as pd

import jaxglm as jg
from bench.data import CUTS
from bench.runner import is_installed

METHODS = ("percentile", "basic", "bca")
DATA_SETS, REPLICATES, ROWS, SLOPE = 1000, 999, 400, 0.8
_BOOT = """
data <- read.csv(file("stdin"))
slope <- function(data, rows) MASS::polr(factor(y) ~ x, data[rows, ])$coefficients
set.seed(1)
replicates <- boot::boot(data, slope, 20000, parallel = "multicore", ncpus = parallel::detectCores())
limits <- boot::boot.ci(replicates, type = c("perc", "basic", "bca"))
cat(limits$percent[4:5], limits$basic[4:5], limits$bca[4:5])
"""


def simulate(rng: np.random.Generator, n_rows: int, clustered: bool = False) -> pd.DataFrame:
    """A cumulative logit model. When `clustered`, each of 100 clusters shares x, and half its rows share one error."""
    cluster = np.arange(n_rows) * 100 // n_rows
    x, error = rng.normal(size=n_rows), rng.logistic(size=n_rows)
    if clustered:
        x, error = x[cluster], np.where(rng.random(n_rows) < 0.5, rng.logistic(size=100)[cluster], error)
    return pd.DataFrame({"y": np.searchsorted(CUTS, SLOPE * x + error), "x": x, "cluster": cluster, "stratum": x > 0})


def coverage(kind: str, by: str | None, clustered: bool) -> np.ndarray:
    rng, covered = np.random.default_rng(0), np.zeros(len(METHODS))
    for seed in range(DATA_SETS):
        fit = jg.fit("y ~ x", simulate(rng, ROWS, clustered), "cumulative")
        replicates = jg.bootstrap(fit, REPLICATES, kind, by, seed=seed, progress=False)
        covered += [low < SLOPE < high for low, high in (replicates.confint(method=m).loc["x"] for m in METHODS)]
    return covered / DATA_SETS


def beside_boot() -> None:
    if not is_installed("R:boot"):
        print("Absent peer: R's boot.")
        return
    table = simulate(np.random.default_rng(1), 80)
    printed = subprocess.run(["Rscript", "-e", _BOOT], input=table.to_csv(), capture_output=True, text=True, check=True)
    replicates = jg.bootstrap(jg.fit("y ~ x", table, "cumulative"), 200_000, seed=0, progress=False)
    print("| Method | jaxglm | boot |\n|---|---|---|")
    for method, theirs in zip(METHODS, np.array(printed.stdout.split(), float).reshape(-1, 2), strict=True):
        print(
            f"| {method} |",
            *(f"{low:.3f} to {high:.3f} |" for low, high in (replicates.confint(method=method).loc["x"], theirs)),
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", jg.FitWarning)
    print("| Kind | Data |", " | ".join(METHODS), "|\n" + "|---" * 5 + "|")
    for kind, by, clustered in (
        ("pairs", None, False),
        ("stratified", "stratum", False),
        ("parametric", None, False),
        ("bayesian", None, False),
        ("cluster", "cluster", True),
        ("pairs", None, True),
    ):
        shares = (f"{share:.1%} |" for share in coverage(kind, by, clustered))
        print(f"| {kind} | {'clustered' if clustered else 'independent'} |", *shares, flush=True)
    print()
    beside_boot()
