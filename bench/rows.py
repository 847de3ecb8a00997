"""The rows of the benchmark: the data, jaxglm's call, and its peers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bench import data


@dataclass(frozen=True)
class Contender:
    name: str
    needs: str  # "python:module", "R:package" or "program:name"
    call: tuple[Any, ...]  # a function of `contenders` with its arguments, or the arguments of peers.R


@dataclass(frozen=True)
class Row:
    title: str
    make: Callable[[], data.Data]
    ours: tuple[Any, ...]
    peers: list[Contender]
    target: float | None = None  # times the fastest peer's speed


_R_PACKAGES = {
    "rms": "lrm.fit orm.fit",
    "ordinal": "clm.fit clm.nominal clm.scale",
    "VGAM": "acat sratio cumulative",
    "stats": "confint drop1",
    "MASS": "stepAIC",
    "marginaleffects": "avg_slopes",
}


def _r(peer: str, shape: str = "single", members: int = 1) -> Contender:
    package = next((package for package, peers in _R_PACKAGES.items() if peer in peers.split()), peer)
    return Contender(f"{package}::{peer}", f"R:{package}", (peer, shape, members))


def _sklearn(solver: str, tol: float) -> Contender:
    return Contender(f"scikit-learn {solver}", "python:sklearn", ("sklearn", solver, tol))


def _sklearn_other(name: str, **settings: Any) -> Contender:
    return Contender(
        f"scikit-learn {settings.get('solver', name)}", "python:sklearn", ("sklearn_other", name, settings)
    )


def _glum(*call: Any) -> Contender:
    return Contender("glum", "python:glum", ("glum", *call))


def _statsmodels(*call: Any) -> Contender:
    return Contender("statsmodels", "python:statsmodels", call)


def _ordinal_loops(shape: str, members: int) -> list[Contender]:
    return [_r(peer, shape, members) for peer in ("lrm.fit", "orm.fit", "clm.fit")]


_EQUAL_GROUPS = np.full(10_000, 200)
_SMALL = partial(data.single, 1000, 4, "binary")
_TORCH = Contender("PyTorch L-BFGS", "python:torch", ("torch_lbfgs",))
_GPU_ROWS = 2**23


def _plain_jax(*call: Any) -> Contender:
    return Contender("jax.hessian", "python:jax", call)


FITS = {
    "bernoulli": Row(
        "Bernoulli, 1M x 32",
        partial(data.single, 10**6, 32, "binary"),
        ("fit_arrays", "bernoulli"),
        [
            _sklearn("newton-cholesky", 1e-6),
            _glum(),
            _statsmodels("statsmodels"),
            _r("fastglm"),
        ],
        3,
    ),
    "categorical": Row(
        "Categorical, 200k x 32",
        partial(data.single, 200_000, 32, "nominal"),
        ("fit_arrays", "categorical"),
        [_sklearn("lbfgs", 1e-6), _sklearn("newton-cholesky", 1e-6), _statsmodels("statsmodels")],
        5,
    ),
    "cumulative": Row(
        "Cumulative, 200k x 32",
        partial(data.single, 200_000, 32, "ordinal"),
        ("fit_arrays", "cumulative"),
        _ordinal_loops("single", 1),
        12,
    ),
    "adjacent": Row(
        "Adjacent-category, 50k x 10",
        partial(data.single, 50_000, 10, "ordinal"),
        ("fit_arrays", "adjacent_category"),
        [_r("acat")],
        50,
    ),
    "continuation": Row(
        "Continuation-ratio, 50k x 10",
        partial(data.single, 50_000, 10, "ordinal"),
        ("fit_arrays", "continuation_ratio"),
        [_r("sratio")],
        50,
    ),
    "small": Row(
        "Formula, 1,000 rows, 50 fits",
        _SMALL,
        ("small_formula", False, False),
        [_statsmodels("small_formula", True, False)],
        1,
    ),
    "new-sizes": Row(
        "The same, each a new row count",
        _SMALL,
        ("small_formula", False, True),
        [_statsmodels("small_formula", True, True)],
        1,
    ),
    "fresh": Row(
        "Fresh process, ordinal fit and summary",
        partial(data.single, 1000, 2, "ordinal"),
        ("fresh_process", False),
        [_statsmodels("fresh_process", True)],
        1 / 1.5,
    ),
    "bootstrap": Row(
        "10,000 replicates, cumulative 5k x 10",
        partial(data.resampled, 5000, 10, 400),
        ("bootstrap", 10_000),
        _ordinal_loops("bootstrap", 400),
        30,
    ),
    "groups-cumulative": Row(
        "10,000 groups of 200 x 5, cumulative",
        partial(data.grouped, _EQUAL_GROUPS, 5, "ordinal"),
        ("fit_groups", "cumulative"),
        _ordinal_loops("groups", 2000),
        30,
    ),
    "groups-bernoulli": Row(
        "10,000 groups of 200 x 5, Bernoulli",
        partial(data.grouped, _EQUAL_GROUPS, 5, "binary"),
        ("fit_groups", "bernoulli"),
        [_r("fastglm", "groups", 10_000)],
        5,
    ),
    "groups-ragged": Row(
        "3,000 ragged groups x 5, cumulative",
        partial(data.grouped, data.ragged_sizes(3000), 5, "ordinal"),
        ("fit_groups", "cumulative"),
        [_r("lrm.fit", "groups", 3000), _r("clm.fit", "groups", 3000)],
    ),
    "outcomes-cumulative": Row(
        "2,000 outcomes, cumulative 5k x 10",
        partial(data.outcomes, 5000, 10, 2000, "ordinal"),
        ("fit_outcomes", "cumulative"),
        _ordinal_loops("outcomes", 200),
        20,
    ),
    "outcomes-bernoulli": Row(
        "2,000 outcomes, Bernoulli 5k x 10",
        partial(data.outcomes, 5000, 10, 2000, "binary"),
        ("fit_outcomes", "bernoulli"),
        [_r("fastglm", "outcomes", 1000)],
        20,
    ),
    "scan-bernoulli": Row(
        "Scan of 5,000, Bernoulli 20k x 10",
        partial(data.genotypes, 20_000, 10, 5000, "binary"),
        ("scan", "bernoulli"),
        [Contender("PLINK 2", "program:plink2", ("plink",))],
        3,
    ),
    "scan-cumulative": Row(
        "Scan of 2,000, cumulative 20k x 10",
        partial(data.genotypes, 20_000, 10, 2000, "ordinal"),
        ("scan", "cumulative"),
        [_r("lrm.fit", "scan", 60), _r("orm.fit", "scan", 60)],
    ),
}


_NET = {"penalty": ["ElasticNet", 0.01, 0.5]}
MODELS = {
    "partial": Row(
        "Partial proportional odds, 50k x 10, 2 columns free",
        partial(data.single, 50_000, 10, "ordinal"),
        ("model", "cumulative", {"nonparallel": ["x0", "x1"]}),
        [_r("clm.nominal"), _r("cumulative")],
        10,
    ),
    "scale": Row(
        "Scale effects, 50k x 10, 2 in the scale",
        partial(data.single, 50_000, 10, "ordinal"),
        ("model", "cumulative", {"scale": "~ x0 + x1"}),
        [_r("clm.scale")],
        10,
    ),
    "levels": Row(
        "Cumulative, 1,000 levels, 100k x 10",
        partial(data.single, 100_000, 10, "ranks"),
        ("fit_arrays", "cumulative"),
        [_r("orm.fit")],
        2,
    ),
    "firth": Row(
        "Firth, Bernoulli 50k x 20",
        partial(data.single, 50_000, 20, "binary"),
        ("model", "bernoulli", {"penalty": ["Firth"]}),
        [Contender("firthmodels", "python:firthmodels", ("firthmodels",)), _r("logistf")],
        2,
    ),
    "net-bernoulli": Row(
        "Elastic net, Bernoulli 200k x 100",
        partial(data.half_noise, 200_000, 100, "binary"),
        ("model", "bernoulli", _NET, False),
        [
            _glum("binomial", 0.01),
            _sklearn_other("LogisticRegression", solver="saga", C=1 / 2000, l1_ratio=0.5, tol=1e-3),
            _r("glmnet"),
        ],
        2,
    ),
    "net-gaussian": Row(
        "Elastic net, Gaussian 200k x 100",
        partial(data.half_noise, 200_000, 100, "real"),
        ("model", "gaussian", _NET, False),
        [_glum("normal", 0.01), _sklearn_other("ElasticNet", alpha=0.01, precompute=True, tol=1e-6)],
        2,
    ),
    "path": Row(
        "Lasso path with 5 folds, Gaussian 200k x 100",
        partial(data.half_noise, 200_000, 100, "real"),
        ("path", False),
        [Contender("scikit-learn LassoCV", "python:sklearn", ("path", True))],
    ),
    "poisson": Row(
        "Poisson, 1M x 32",
        partial(data.single, 10**6, 32, "count"),
        ("fit_arrays", "poisson"),
        [
            _glum("poisson"),
            _sklearn_other("PoissonRegressor", solver="newton-cholesky", alpha=0, tol=1e-6),
            _r("fastglm"),
        ],
        2,
    ),
    "gaussian": Row(
        "Gaussian, 1M x 32",
        partial(data.single, 10**6, 32, "real"),
        ("fit_arrays", "gaussian"),
        [_glum("normal"), _sklearn_other("Ridge", solver="cholesky", alpha=0)],
        2,
    ),
    "wide": Row(
        "Categorical, 50 classes, 100k x 2,000",
        partial(data.single, 100_000, 2000, "classes"),
        ("model", "categorical", {"tol": 1e-3}, False),
        [_sklearn("lbfgs", 1e-6)],
        2,
    ),
}
INFERENCE = {
    f"{name}-{family}": Row(
        f"`{ours}`, {family} 20k x 20",
        partial(data.half_noise, 20_000, 20, kind),
        ("tool", family, name),
        [_r(peer, "tool")],
        10,
    )
    for name, ours, peer in [
        ("confint", "confint", "confint"),
        ("drop1", "drop1", "drop1"),
        ("step", "step", "stepAIC"),
        ("slopes", "marginal_effects", "avg_slopes"),
    ]
    for family, kind in [("bernoulli", "binary"), ("cumulative", "ordinal")]
}
CPU = FITS | MODELS | INFERENCE


def gpu_rows(shrink: int) -> dict[str, Row]:
    """With the rows or members divided by `shrink`."""

    def large(kind: str) -> Callable[[], data.Data]:
        return partial(data.single, _GPU_ROWS // shrink, 32, kind)

    return {
        "gpu-bernoulli": Row(
            "Bernoulli, 8.4M x 32, on the device",
            large("binary"),
            ("fit_arrays", "bernoulli", True),
            [_TORCH, _plain_jax("jax_hessian", "bernoulli")],
        ),
        "gpu-bernoulli-host": Row(
            "The same, from the host", large("binary"), ("fit_arrays", "bernoulli"), [_sklearn("newton-cholesky", 1e-6)]
        ),
        "gpu-cumulative": Row(
            "Cumulative, 8.4M x 32, on the device",
            large("ordinal"),
            ("fit_arrays", "cumulative", True),
            [_plain_jax("jax_hessian", "cumulative")],
        ),
        "gpu-categorical": Row(
            "Categorical, 8.4M x 32, on the device", large("nominal"), ("fit_arrays", "categorical", True), [_TORCH]
        ),
        "gpu-bootstrap": Row(
            "10,000 replicates, cumulative 5k x 10",
            partial(data.resampled, 5000, 10, max(1000 // shrink, 2)),
            ("bootstrap", 10_000 // shrink),
            [_plain_jax("jax_hessian", "cumulative")],
        ),
        "gpu-vmap": Row(
            "vmap of core.fit, 200,000 x 200 x 5, cumulative",
            partial(data.grouped, np.full(200_000 // shrink, 200), 5, "ordinal"),
            ("core_vmap", False),
            [_plain_jax("core_vmap", True)],
        ),
        "gpu-scan": Row(
            "Scan of 40,000, Bernoulli 20k x 10",
            partial(data.genotypes, 20_000, 10, 40_000 // shrink, "binary"),
            ("scan", "bernoulli"),
            [],
        ),
    }
