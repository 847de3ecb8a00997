"""Seeded synthetic data. Neighbouring columns have correlation 0.5, and multi-level responses have five levels."""

import numpy as np

Data = dict[str, np.ndarray]
CUTS = np.array([-1.5, -0.5, 0.5, 1.5])


def predictors(rng: np.random.Generator, n_rows: int, n_columns: int) -> np.ndarray:
    X = rng.normal(size=(n_rows, n_columns))
    for j in range(1, n_columns):
        X[:, j] = 0.5 * X[:, j - 1] + 0.75**0.5 * X[:, j]
    return X


def response(rng: np.random.Generator, X: np.ndarray, kind: str) -> np.ndarray:
    """`kind` is "binary", "nominal", "ordinal", "count", "real", "ranks" (1,000 levels) or "classes" (50)."""
    n_rows, n_columns = X.shape
    if size := {"nominal": 5, "classes": 50}.get(kind):
        return _classes(rng, X, size)
    signal = X @ rng.normal(size=n_columns) / n_columns**0.5
    if kind == "count":
        return rng.poisson(np.exp(0.5 + signal / 2))
    latent = signal + rng.logistic(size=n_rows)
    if kind in ("real", "ranks"):
        return latent if kind == "real" else latent.argsort().argsort() * 1000 // n_rows
    return np.searchsorted(CUTS if kind == "ordinal" else [0.0], latent)


def single(n_rows: int, n_columns: int, kind: str) -> Data:
    rng = np.random.default_rng(n_rows + n_columns)
    X = predictors(rng, n_rows, n_columns)
    return {"X": X, "y": response(rng, X, kind)}


CHANGES = {
    "rare": "0.1% events",
    "sorted": "sorted by the response",
    "fortran": "in Fortran order",
    "float32": "float32 input",
}


def changed(change: str, n_rows: int, n_columns: int) -> Data:
    X, y = single(n_rows, n_columns, "binary").values()
    if change == "rare":
        y = y * (np.random.default_rng(0).random(n_rows) < 0.002)
    rows = np.argsort(y, kind="stable") if change == "sorted" else slice(None)
    X = np.asarray(X[rows], np.float32 if change == "float32" else None, order="F" if change == "fortran" else "C")
    return {"X": X, "y": y[rows]}


def with_levels(n_rows: int, n_columns: int, n_levels: int, nominal: bool) -> Data:
    rng = np.random.default_rng(n_rows + n_levels)
    X = predictors(rng, n_rows, n_columns)
    if nominal:
        return {"X": X, "y": _classes(rng, X, n_levels)}
    return {"X": X, "y": response(rng, X, "real").argsort().argsort() * n_levels // n_rows}


def _classes(rng: np.random.Generator, X: np.ndarray, size: int) -> np.ndarray:
    scores = X @ rng.normal(size=(X.shape[1], size)) / X.shape[1] ** 0.5
    return (scores + rng.gumbel(size=(len(X), size))).argmax(axis=1)


def half_noise(n_rows: int, n_columns: int, kind: str) -> Data:
    """Only the first half of the columns has an effect."""
    rng = np.random.default_rng(n_rows + n_columns)
    X = predictors(rng, n_rows, n_columns)
    return {"X": X, "y": response(rng, X[:, : n_columns // 2], kind)}


def resampled(n_rows: int, n_columns: int, n_shared: int) -> Data:
    """With the weights of jaxglm's first replicates, so that a peer's answers can be compared."""
    import jaxglm as jg

    data = single(n_rows, n_columns, "ordinal")
    replicates = jg.bootstrap(jg.fit_arrays(data["X"], data["y"], "cumulative"), n_shared, seed=0, progress=False)
    return data | {"weights": np.array([replicates.weights(i) for i in range(n_shared)])}


def grouped(sizes: np.ndarray, n_columns: int, kind: str) -> Data:
    return single(int(sizes.sum()), n_columns, kind) | {"sizes": sizes}


def ragged_sizes(n_groups: int) -> np.ndarray:
    """Log-normal, from 100 rows to tens of thousands."""
    return 100 + np.random.default_rng(0).lognormal(4, 1.5, n_groups).astype(int)


def outcomes(n_rows: int, n_columns: int, n_outcomes: int, kind: str) -> Data:
    rng = np.random.default_rng(0)
    X = predictors(rng, n_rows, n_columns)
    return {"X": X, "Y": np.array([response(rng, X, kind) for _ in range(n_outcomes)], np.int8)}


def genotypes(n_rows: int, n_columns: int, n_candidates: int, kind: str) -> Data:
    """Allele counts with frequencies from 0.05 to 0.5, as (candidates, rows)."""
    rng = np.random.default_rng(0)
    G = np.array(
        [rng.binomial(2, frequency, n_rows).astype(np.int8) for frequency in rng.uniform(0.05, 0.5, n_candidates)]
    )
    return single(n_rows, n_columns, kind) | {"G": G}
