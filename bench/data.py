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
    """`kind` is "binary", "nominal" or "ordinal"."""
    n_rows, n_columns = X.shape
    if kind == "nominal":
        return (X @ rng.normal(size=(n_columns, 5)) / n_columns**0.5 + rng.gumbel(size=(n_rows, 5))).argmax(axis=1)
    latent = X @ rng.normal(size=n_columns) / n_columns**0.5 + rng.logistic(size=n_rows)
    return np.searchsorted(CUTS if kind == "ordinal" else [0.0], latent)


def single(n_rows: int, n_columns: int, kind: str) -> Data:
    rng = np.random.default_rng(n_rows + n_columns)
    X = predictors(rng, n_rows, n_columns)
    return {"X": X, "y": response(rng, X, kind)}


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
