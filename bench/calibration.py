"""How often a scan's tests reject for a rare candidate that has no effect, with 1% cases.

Run as `python -m bench.calibration`. Nothing is simulated but the covariate: each number of affected carriers is
tested, and weighted by its exact chance.
"""

import warnings

import numpy as np
import pandas as pd
from scipy import sparse, stats

import jaxglm as jg

ROWS, CASES = 20_000, 200
CARRIERS = range(5, 101)
LEVELS = (1e-3, 5e-8)
TESTS = {"lr (default)": {}, "score": {"test": "score"}, "lr, firth=True": {"firth": True}, "wald": {"test": "wald"}}
# More affected carriers than this have a chance far below the least level.
_MOST_AFFECTED = 16


def candidates(carriers: range) -> tuple[pd.DataFrame, sparse.csc_array]:
    """One for each number of carriers and of affected ones, with its chance. The cases are the first rows."""
    rng = np.random.default_rng(0)
    pairs = [(count, affected) for count in carriers for affected in range(min(count, _MOST_AFFECTED) + 1)]
    rows = [np.r_[rng.choice(CASES, k, False), CASES + rng.choice(ROWS - CASES, n - k, False)] for n, k in pairs]
    table = pd.DataFrame(pairs, columns=["carriers", "affected"])
    table["chance"] = stats.hypergeom.pmf(table.affected, ROWS, CASES, table.carriers)
    cells = np.concatenate(rows), table.index.repeat(table.carriers)
    return table, sparse.csc_array((np.ones(len(cells[0]), np.int8), cells), (ROWS, len(table)))


def rejections(carriers: range = CARRIERS, tests: dict[str, dict] = TESTS) -> pd.DataFrame:
    """The share of rejections over the nominal one, for each number of carriers, test and level."""
    data = {"y": np.arange(ROWS) < CASES, "x": np.random.default_rng(1).normal(size=ROWS)}
    null, (table, values), shares = jg.fit("y ~ x", data, "bernoulli"), candidates(carriers), {}
    for name, options in tests.items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", jg.FitWarning)
            p = jg.scan(null, values, progress=False, **options).p_value.to_numpy()
        for level in LEVELS:
            shares[name, level] = (table.chance * (p < level)).groupby(table.carriers).sum() / level
    return pd.DataFrame(shares)


def main() -> None:
    found = rejections()
    print("| Test | Level | Mean over 5 to 100 carriers | Worst | At carriers |\n|---|---|---|---|---|")
    for (name, level), shares in found.items():
        print(f"| {name} | {level:g} | {shares.mean():.2f} | {shares.max():.2f} | {shares.idxmax()} |")


if __name__ == "__main__":
    main()
