"""Model options, numeric families and inference."""

from bench import data
from bench.rows.row import Contender, Row, Source, glum, in_r, sklearn, sklearn_other

_NET = {"penalty": ["ElasticNet", 0.01, 0.5]}
MODELS = {
    "partial": Row(
        "Partial proportional odds, 50k x 10, 2 columns free",
        Source(data.single, 50_000, 10, "ordinal"),
        ("model", "cumulative", {"nonparallel": ["x0", "x1"]}),
        [in_r("clm.nominal"), in_r("cumulative")],
        10,
    ),
    "scale": Row(
        "Scale effects, 50k x 10, 2 in the scale",
        Source(data.single, 50_000, 10, "ordinal"),
        ("model", "cumulative", {"scale": "~ x0 + x1"}),
        [in_r("clm.scale")],
        10,
    ),
    "levels": Row(
        "Cumulative, 1,000 levels, 100k x 10",
        Source(data.single, 100_000, 10, "ranks"),
        ("fit_arrays", "cumulative"),
        [in_r("orm.fit")],
        2,
    ),
    "firth": Row(
        "Firth, Bernoulli 50k x 20",
        Source(data.single, 50_000, 20, "binary"),
        ("model", "bernoulli", {"penalty": ["Firth"]}),
        [Contender("firthmodels", "python:firthmodels", ("firthmodels",)), in_r("logistf")],
        2,
    ),
    "net-bernoulli": Row(
        "Elastic net, Bernoulli 200k x 100",
        Source(data.half_noise, 200_000, 100, "binary"),
        ("model", "bernoulli", _NET, False),
        [
            glum("binomial", 0.01),
            in_r("glmnet"),
            sklearn_other("LogisticRegression", solver="saga", C=1 / 2000, l1_ratio=0.5, tol=1e-3),
        ],
        2,
    ),
    "net-gaussian": Row(
        "Elastic net, Gaussian 200k x 100",
        Source(data.half_noise, 200_000, 100, "real"),
        ("model", "gaussian", _NET, False),
        [sklearn_other("ElasticNet", alpha=0.01, precompute=True, tol=1e-6), glum("normal", 0.01)],
        2,
    ),
    "lasso-broad": Row(
        "Lasso, Gaussian 200 x 3,000",
        Source(data.half_noise, 200, 3000, "real"),
        ("model", "gaussian", {"penalty": ["ElasticNet", 0.2, 1]}, False),
        [sklearn_other("Lasso", alpha=0.2, tol=1e-6)],
        1,
    ),
    "path": Row(
        "Lasso path with 5 folds, Gaussian 200k x 100",
        Source(data.half_noise, 200_000, 100, "real"),
        ("path", False),
        [Contender("scikit-learn LassoCV", "python:sklearn", ("path", True))],
        2,
    ),
    "poisson": Row(
        "Poisson, 1M x 32",
        Source(data.single, 10**6, 32, "count"),
        ("fit_arrays", "poisson"),
        [
            sklearn_other("PoissonRegressor", solver="newton-cholesky", alpha=0, tol=1e-6),
            glum("poisson"),
            in_r("fastglm"),
        ],
        2,
    ),
    "gaussian": Row(
        "Gaussian, 1M x 32",
        Source(data.single, 10**6, 32, "real"),
        ("fit_arrays", "gaussian"),
        [sklearn_other("Ridge", solver="cholesky", alpha=0), glum("normal")],
        2,
    ),
    "wide": Row(
        "Categorical, 50 classes, 100k x 2,000",
        Source(data.single, 100_000, 2000, "classes"),
        ("model", "categorical", {"tol": 1e-3}, False),
        [sklearn("lbfgs", 1e-6)],
        2,
    ),
}
INFERENCE = {
    f"{name}-{family}": Row(
        f"`{ours}`, {family} 20k x 20",
        Source(data.half_noise, 20_000, 20, kind),
        ("tool", family, name),
        [in_r(peer, "tool", 2 if name == "slopes" else 1)],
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
INFERENCE["confint-broad"] = Row(
    "`confint`, bernoulli 5k x 200",
    Source(data.half_noise, 5000, 200, "binary"),
    ("tool", "bernoulli", "confint"),
    [in_r("confint.each", "tool", 2)],
    10,
)
