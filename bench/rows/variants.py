"""Scans with 1% cases, beside PLINK 2.

The two programs do not run the same test on every variant, so each row compares the answers that should agree.
`python -m bench.rows.variants` also compares the p-values of all the variants.
"""

import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.data import Data, genotypes, predictors
from bench.rows.row import Contender, Row, Source

Scan = Callable[[], pd.DataFrame]
_MODIFIERS = {"firth": "firth-fallback", "score": "firth-fallback cc-residualize"}


def study(n_rows: int, n_variants: int, kind: str) -> Data:
    """Ten covariates, and variants that are `"rare"`, with 5 to 100 carriers, or `"common"`, as (variants, rows)."""
    n_rows -= n_rows % 4
    rng = np.random.default_rng(n_rows)
    X = predictors(rng, n_rows, 10)
    latent = X @ rng.normal(size=10) / 5 + rng.logistic(size=n_rows)
    G = genotypes(n_rows, 1, n_variants, "binary")["G"] if kind == "common" else np.zeros((n_variants, n_rows), np.int8)
    for variant in G if kind == "rare" else ():
        variant[rng.choice(n_rows, rng.integers(5, 101), replace=False)] = 1
    return {"X": X, "y": (latent > np.quantile(latent, 0.99)).astype(int), "G": G}


def by_jaxglm(data: Data, test: str) -> Scan:
    from bench.contenders import imported_jaxglm

    jg, options = imported_jaxglm(), {"firth": True} if test == "firth" else {"test": test}
    return lambda: jg.scan(jg.fit_arrays(data["X"], data["y"], "bernoulli"), data["G"].T, progress=False, **options)


def by_plink(data: Data, test: str) -> Scan:
    """The whole process, from its own packed format."""
    from bench.contenders import plink_files

    folder = tempfile.TemporaryDirectory()
    stem = plink_files(data, Path(folder.name))
    command = f"plink2 --bfile {stem} --covar {stem}.cov --out {stem} --glm hide-covar omit-ref cols=+beta"

    def call() -> pd.DataFrame:
        subprocess.run([*command.split(), *_MODIFIERS[test].split()], cwd=folder.name, capture_output=True, check=True)
        found = pd.read_csv(f"{stem}.PHENO1.glm.logistic.hybrid", sep="\t")
        return found.rename(columns={"BETA": "estimate", "SE": "std_error", "P": "p_value"})

    return call


def answers(data: Data, program: str, test: str) -> Callable[[], tuple[Any, Any]]:
    """Firth's estimates where no carrier is a case, as there PLINK falls back on them. Otherwise the signs.

    A score test and PLINK's Wald test share no number. Their signs must agree for the variants whose cases carry
    clearly more alleles than the controls.
    """
    scan, G, y = (by_plink if program == "plink" else by_jaxglm)(data, test), data["G"], data["y"]
    in_cases, expected = G[:, y == 1].sum(axis=1), G.sum(axis=1) * y.mean()
    compared = in_cases == 0 if test == "firth" else in_cases > expected + 1.5 * np.sqrt(expected)

    def call() -> tuple[Any, Any]:
        found = scan()[compared]
        return (found[["estimate"]], found[["std_error"]]) if test == "firth" else (np.sign(found[["estimate"]]), None)

    return call


def _row(title: str, n_variants: int, kind: str, test: str, target: float) -> Row:
    call = "bench.rows.variants:answers"
    peer = Contender(f"PLINK 2 {_MODIFIERS[test].split()[-1]}", "program:plink2", (call, "plink", test))
    return Row(title, Source(study, 20_000, n_variants, kind), (call, "jaxglm", test), [peer], target)


VARIANTS = {
    "scan-rare-firth": _row("Firth scan of 2,000 rare variants, 20k x 10, 1% cases", 2000, "rare", "firth", 5),
    "scan-rare-score": _row("Score scan of 5,000 rare variants, 20k x 10, 1% cases", 5000, "rare", "score", 3),
    "scan-common-score": _row("Score scan of 5,000 common variants, 20k x 10, 1% cases", 5000, "common", "score", 3),
}


def main(n_variants: int = 400) -> None:
    warnings.simplefilter("ignore")
    print("| Variants | Test | Correlation of log p | Largest gap in -log10 p |\n|---|---|---|---|")
    for kind, test in (("rare", "firth"), ("rare", "score"), ("common", "score")):
        data = study(20_000, n_variants, kind)
        ours, theirs = (np.log10(program(data, test)().p_value.to_numpy()) for program in (by_jaxglm, by_plink))
        print(f"| {kind} | {test} | {np.corrcoef(ours, theirs)[0, 1]:.3f} | {np.abs(ours - theirs).max():.2f} |")


if __name__ == "__main__":
    main()
