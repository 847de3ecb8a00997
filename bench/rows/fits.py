"""The five families with levels, singly and in batches."""

from bench import data
from bench.rows.row import Contender, Row, Source, glum, in_r, ordinal_loops, sklearn, statsmodels

_SMALL = Source(data.single, 1000, 4, "binary")
FITS = {
    "bernoulli": Row(
        "Bernoulli, 1M x 32",
        Source(data.single, 10**6, 32, "binary"),
        ("fit_arrays", "bernoulli"),
        [
            sklearn("newton-cholesky", 1e-6),
            glum(),
            statsmodels("statsmodels"),
            in_r("fastglm"),
        ],
        3,
    ),
    "categorical": Row(
        "Categorical, 200k x 32",
        Source(data.single, 200_000, 32, "nominal"),
        ("fit_arrays", "categorical"),
        [sklearn("lbfgs", 1e-6), sklearn("newton-cholesky", 1e-6), statsmodels("statsmodels")],
        5,
    ),
    "cumulative": Row(
        "Cumulative, 200k x 32",
        Source(data.single, 200_000, 32, "ordinal"),
        ("fit_arrays", "cumulative"),
        ordinal_loops("single", 1, "orm.fit"),
        12,
    ),
    "adjacent": Row(
        "Adjacent-category, 50k x 10",
        Source(data.single, 50_000, 10, "ordinal"),
        ("fit_arrays", "adjacent_category"),
        [in_r("acat")],
        50,
    ),
    "continuation": Row(
        "Continuation-ratio, 50k x 10",
        Source(data.single, 50_000, 10, "ordinal"),
        ("fit_arrays", "continuation_ratio"),
        [in_r("sratio")],
        50,
    ),
    "small": Row(
        "Formula, 1,000 rows, 50 fits",
        _SMALL,
        ("small_formula", False, False),
        [statsmodels("small_formula", True, False)],
        1,
    ),
    "new-sizes": Row(
        "The same, each a new row count",
        _SMALL,
        ("small_formula", False, True),
        [statsmodels("small_formula", True, True)],
        1,
    ),
    "script": Row(
        "A whole script: import, ordinal fit, summary",
        Source(data.single, 1000, 2, "ordinal"),
        ("whole_script", False),
        [statsmodels("whole_script", True)],
        1.2,
    ),
    "bootstrap": Row(
        "10,000 replicates, cumulative 5k x 10",
        Source(data.resampled, 5000, 10, 200),
        ("bootstrap", 10_000),
        ordinal_loops("bootstrap", 200, "orm.fit"),
        30,
    ),
    "groups-cumulative": Row(
        "10,000 groups of 200 x 5, cumulative",
        Source(data.grouped, 10_000, 200, 5, "ordinal"),
        ("fit_groups", "cumulative"),
        ordinal_loops("groups", 2000, "clm.fit"),
        30,
    ),
    "groups-bernoulli": Row(
        "10,000 groups of 200 x 5, Bernoulli",
        Source(data.grouped, 10_000, 200, 5, "binary"),
        ("fit_groups", "bernoulli"),
        [in_r("fastglm", "groups", 10_000)],
        5,
    ),
    "groups-ragged": Row(
        "3,000 ragged groups x 5, cumulative",
        Source(data.grouped, 3000, None, 5, "ordinal"),
        ("fit_groups", "cumulative"),
        [in_r("clm.fit", "groups", 3000), in_r("lrm.fit", "groups", 3000)],
    ),
    "outcomes-cumulative": Row(
        "2,000 outcomes, cumulative 5k x 10",
        Source(data.outcomes, 5000, 10, 2000, "ordinal"),
        ("fit_outcomes", "cumulative"),
        ordinal_loops("outcomes", 200, "lrm.fit"),
        20,
    ),
    "outcomes-bernoulli": Row(
        "2,000 outcomes, Bernoulli 5k x 10",
        Source(data.outcomes, 5000, 10, 2000, "binary"),
        ("fit_outcomes", "bernoulli"),
        [in_r("fastglm", "outcomes", 1000)],
        10,
    ),
    "scan-bernoulli": Row(
        "Wald scan of 5,000, Bernoulli 20k x 10",
        Source(data.genotypes, 20_000, 10, 5000, "binary"),
        ("scan", "bernoulli"),
        [Contender("PLINK 2", "program:plink2", ("plink",))],
        3,
    ),
    "scan-cumulative": Row(
        "Wald scan of 2,000, cumulative 20k x 10",
        Source(data.genotypes, 20_000, 10, 2000, "ordinal"),
        ("scan", "cumulative"),
        [in_r("lrm.fit", "scan", 60), in_r("orm.fit", "scan", 60)],
    ),
}
