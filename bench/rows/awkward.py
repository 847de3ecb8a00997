"""Data as they really come, each beside its healthy twin: separated members, empty levels and sparse genes."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.contenders import Call, imported_jaxglm
from bench.data import Data, predictors, response
from bench.rows.row import Contender, Row, Source

_KINDS = np.array([30, 25, 20, 12, 7, 4, 1.5, 0.5]) / 100


def stores(n_stores: int, separated: float) -> Data:
    """In that share of the stores, one of the four levels of a factor has only events, or none."""
    rng, store = np.random.default_rng(n_stores), np.arange(n_stores).repeat(120)
    X, level = predictors(rng, len(store), 3), rng.integers(4, size=len(store))
    y, pure = (
        response(rng, X / 2, "binary"),
        np.where(rng.random(n_stores) < separated, rng.integers(4, size=n_stores), -1),
    )
    return {"X": X, "level": level, "store": store, "y": np.where(level == pure[store], store % 2, y)}


def rare_level(n_rows: int, n_rare: int) -> Data:
    """Three in five of the rare level's rows are events."""
    rng = np.random.default_rng(n_rows)
    X, level = predictors(rng, n_rows, 3), rng.integers(3, size=n_rows)
    y = response(rng, X, "binary")
    level[:n_rare], y[:n_rare] = 3, np.arange(n_rare) % 5 < 3
    return {"X": X, "level": level, "y": y}


def claims(n_rows: int, n_empty: int) -> Data:
    rng = np.random.default_rng(n_rows)
    X, n_levels = predictors(rng, n_rows, 3), min(n_rows // 100, 1000)
    level = rng.integers(n_levels, size=n_rows)
    return {"X": X, "level": level, "y": response(rng, X, "count") * ~((level % 20 == 1) & (level < 20 * n_empty))}


def genes(n_cells: int, n_genes: int) -> Data:
    """Counts as sparse columns. A quarter of the genes have no extra variance, and many are absent from a rare kind."""
    rng = np.random.default_rng(n_cells)
    kind, treated = rng.choice(len(_KINDS), n_cells, p=_KINDS), rng.integers(2, size=n_cells)
    depth, cells, counts = rng.lognormal(0, 0.4, n_cells), [], []
    for gene in range(n_genes):
        mean = depth * np.exp(
            rng.normal(-2.5, 1.2) + rng.normal(0, 0.8, len(_KINDS))[kind] + rng.normal(0, 0.2) * treated
        )
        size = rng.lognormal(0.5, 1) if gene % 4 else 1e12
        y = rng.poisson(mean * rng.gamma(size, 1 / size, n_cells))
        cells.append(np.flatnonzero(y))
        counts.append(y[y > 0])
    stored = {
        "cells": np.concatenate(cells),
        "counts": np.concatenate(counts),
        "ends": np.cumsum([0, *map(len, cells)]),
    }
    return stored | {"kind": kind, "treated": treated, "depth": depth}


def _table(data: Data) -> pd.DataFrame:
    return pd.DataFrame(data["X"]).add_prefix("x").assign(y=data["y"], level=pd.Categorical(data["level"]))


_FORMULA = "y ~ x0 + x1 + x2 + level"


def fit_stores(data: Data, predicts: bool) -> Call:
    jg, table = imported_jaxglm(), _table(data).assign(store=data["store"])

    def fit() -> Any:
        return jg.fit_groups(_FORMULA, table, "bernoulli", by="store", progress=False)

    if predicts:
        fits = fit()
        return lambda: (fits.predict(table).to_numpy(), None)
    return lambda: ((fits := fit()).coef.to_numpy(), fits.se.to_numpy())


def resample(data: Data) -> Call:
    jg = imported_jaxglm()
    fit = jg.fit(_FORMULA, _table(data), "bernoulli")
    return lambda: (jg.bootstrap(fit, 1000, seed=0, progress=False).samples.to_numpy(), None)


def fit_claims(data: Data) -> Call:
    jg, table = imported_jaxglm(), _table(data)
    return lambda: ((fit := jg.fit(_FORMULA, table, "poisson")).coef.to_numpy(), fit.se.to_numpy())


def _counts(data: Data) -> Any:
    from scipy import sparse

    return sparse.csc_array((data["counts"], data["cells"], data["ends"]), (len(data["kind"]), len(data["ends"]) - 1))


def _finite(data: Data) -> np.ndarray:
    """The coefficients to compare, as (genes, coefficients). glmGamPoi gives large numbers for the infinite ones."""
    by_kind, by_arm = (_counts(data).T @ np.eye(data[name].max() + 1)[data[name]] > 0 for name in ("kind", "treated"))
    return np.column_stack([by_kind, by_arm[:, 0]]) & by_arm.all(axis=1, keepdims=True)


def fit_genes(data: Data) -> Call:
    jg, counts, finite = imported_jaxglm(), _counts(data), _finite(data)
    cells = pd.DataFrame({"kind": pd.Categorical(data["kind"]), "treated": data["treated"], "depth": data["depth"]})

    def call() -> tuple[Any, Any]:
        fits = jg.fit_outcomes(
            "~ 0 + kind + treated", cells, "negative_binomial", counts, exposure="depth", progress=False
        )
        coef, se = (part.drop(columns="size: Intercept").to_numpy() for part in (fits.coef, fits.se))
        return np.where(finite, coef, 0), np.where(finite, se, 1)

    return call


# Maximum likelihood, without the shrinkage and the Cox-Reid adjustment, which would only take longer.
_GLMGAMPOI = """
cells <- read.csv("cells.csv")
counts <- matrix(readBin("counts.bin", "double", file.size("counts.bin") / 8), ncol = nrow(cells), byrow = TRUE)
design <- model.matrix(~ 0 + factor(kind) + treated, cells)
fit <- function(genes) glmGamPoi::glm_gp(
  counts[genes, , drop = FALSE], design, offset = log(cells$depth), size_factors = FALSE, on_disk = FALSE,
  overdispersion_shrinkage = FALSE, do_cox_reid_adjustment = FALSE)$Beta
invisible(fit(1:2))
requests <- file("stdin", "r")
repeat {
  cat("ready\\n")
  if (!length(readLines(requests, 1))) break
  cores <- parallel::detectCores()
  parts <- parallel::mclapply(parallel::splitIndices(nrow(counts), cores), fit, mc.cores = cores)
  writeBin(as.vector(t(do.call(rbind, parts))), "coef.bin")
}
"""


def glmgampoi(data: Data, n_genes: int) -> Call:
    """R loads the first genes, untimed, and then fits them on every core whenever it is asked."""
    folder, finite = tempfile.TemporaryDirectory(), _finite(data)[:n_genes]
    pd.DataFrame({name: data[name] for name in ("kind", "treated", "depth")}).to_csv(Path(folder.name, "cells.csv"))
    _counts(data)[:, :n_genes].T.toarray().astype(float).tofile(Path(folder.name, "counts.bin"))
    Path(folder.name, "peer.R").write_text(_GLMGAMPOI)
    command = ["env", "OPENBLAS_NUM_THREADS=1", "Rscript", "peer.R"]
    r = subprocess.Popen(command, cwd=folder.name, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def wait() -> None:
        if not (r.stdout and r.stdout.readline()):
            raise RuntimeError("glmGamPoi failed. On Debian it is r-bioc-glmgampoi.")

    def call() -> tuple[Any, Any]:
        print(file=r.stdin, flush=True)
        wait()
        return np.where(finite, np.fromfile(Path(folder.name, "coef.bin")).reshape(finite.shape), 0), None

    wait()
    return call


def _call(function: Any, *arguments: Any) -> tuple[Any, ...]:
    return f"{__name__}:{function.__name__}", *arguments


AWKWARD = {
    "stores": Row("3,000 stores of 120 rows, healthy", Source(stores, 3000, 0), _call(fit_stores, False), []),
    "stores-separated": Row("3,000 stores, 37% separated", Source(stores, 3000, 0.37), _call(fit_stores, False), []),
    "stores-predict": Row("Predicting the healthy stores", Source(stores, 3000, 0), _call(fit_stores, True), []),
    "stores-separated-predict": Row(
        "Predicting the stores, 37% separated", Source(stores, 3000, 0.37), _call(fit_stores, True), []
    ),
    "replicates": Row("1,000 replicates of 2,000 rows, healthy", Source(rare_level, 2000, 500), _call(resample), []),
    "replicates-rare": Row("1,000 replicates, a level of 5 rows", Source(rare_level, 2000, 5), _call(resample), []),
    "factor-healthy": Row("Poisson, 100k rows, 1,000 levels", Source(claims, 100_000, 0), _call(fit_claims), []),
    "factor-empty": Row("The same, 50 levels without events", Source(claims, 100_000, 50), _call(fit_claims), []),
    "genes": Row(
        "Negative binomial, 5,000 sparse genes x 10,000 cells",
        Source(genes, 10_000, 5000),
        _call(fit_genes),
        [Contender("glmGamPoi", "program:Rscript", _call(glmgampoi, 500))],
        3,
    ),
}
