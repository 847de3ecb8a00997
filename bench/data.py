"""Seeded synthetic data. Neighbouring columns have correlation 0.5, and multi-level responses have five levels."""

import numpy as np

Data = dict[str, np.ndarray]
CUTS = np.array([-1.5, -0.5, 0.5, 1.5])


def predictors(rng: np.random.Generator, n_rows: int, n_columns: int) -> np.ndarray:
    from scipy.signal import lfilter  # slow to import, and a timed process has no use for it

    X = rng.normal(size=(n_rows, n_columns))
    X[:, 0] /= 0.75**0.5
    return lfilter([0.75**0.5], [1, -0.5], X)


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


def changed(n_rows: int, n_columns: int, change: str) -> Data:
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


def grouped(n_groups: int, size: int | None, n_columns: int, kind: str) -> Data:
    """Without a `size` the groups are ragged: log-normal, from 100 rows to tens of thousands."""
    ragged = 100 + np.random.default_rng(n_groups).lognormal(4, 1.5, n_groups).astype(int)
    sizes = ragged if size is None else np.full(n_groups, size)
    return single(int(sizes.sum()), n_columns, kind) | {"sizes": sizes}


def outcomes(n_rows: int, n_columns: int, n_outcomes: int, kind: str) -> Data:
    rng = np.random.default_rng(n_rows)
    X = predictors(rng, n_rows, n_columns)
    return {"X": X, "Y": np.array([response(rng, X, kind) for _ in range(n_outcomes)], np.int8)}


def genotypes(n_rows: int, n_columns: int, n_candidates: int, kind: str) -> Data:
    """Allele counts with frequencies from 0.05 to 0.5, as (candidates, rows)."""
    rng = np.random.default_rng(n_rows)
    frequencies = rng.uniform(0.05, 0.5, n_candidates).astype(np.float32)
    G = np.array([(rng.random((2, n_rows), np.float32) < one).sum(axis=0, dtype=np.int8) for one in frequencies])
    return single(n_rows, n_columns, kind) | {"G": G}
