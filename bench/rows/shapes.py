"""Other sizes, links and kinds of input."""

from dataclasses import replace

from bench import data
from bench.rows.row import Contender, Row, Source, in_r, sklearn, statsmodels

_NEWTON, _LBFGS = sklearn("newton-cholesky", 1e-6), sklearn("lbfgs", 1e-6)


def _binary(
    title: str, shape: tuple[int, int], peers: list[Contender], target: float | None = None, change: str = ""
) -> Row:
    return Row(f"Bernoulli, {title}", Source(data.changed, *shape, change), ("fit_arrays", "bernoulli"), peers, target)


def _levels(
    family: str, title: str, shape: tuple[int, int], n_levels: int, peers: list[Contender], link: str = "logit"
) -> Row:
    make = Source(data.with_levels, *shape, n_levels, family == "categorical")
    return Row(title, make, ("linked", family, link), peers)


def _predict(title: str, n_rows: int, formula: bool, family: str = "bernoulli") -> Row:
    peer = (
        statsmodels("predict", n_rows, True, family, True)
        if formula
        else Contender("scikit-learn", "python:sklearn", ("predict", n_rows, False, family, True))
    )
    return Row(
        title,
        Source(data.single, 1000, 8, "binary" if family == "bernoulli" else "nominal"),
        ("predict", n_rows, formula, family),
        [peer],
        1 if n_rows == 1 else None,
    )


def _formula(title: str, n_rows: int, n_labels: int) -> Row:
    peers = [Contender("glum", "python:glum", ("formula", n_labels, True))]
    return Row(title, Source(data.single, n_rows, 6, "binary"), ("formula", n_labels), peers)


SHAPES = {
    "tiny": _binary("100 x 1", (100, 1), [_NEWTON, _LBFGS], 1),
    "medium": _binary("10k x 5", (10_000, 5), [_NEWTON, _LBFGS], 1),
    "long": _binary("10M x 3", (10**7, 3), [_NEWTON, _LBFGS]),
    "broad": _binary("100k x 200", (100_000, 200), [_NEWTON, _LBFGS]),
    "broader": _binary("100k x 300", (100_000, 300), [_LBFGS, _NEWTON], 2),
    "broadest": _binary("30k x 1,000", (30_000, 1000), [_LBFGS, _NEWTON], 1),
    **{name: _binary(f"1M x 12, {title}", (10**6, 12), [_NEWTON], change=name) for name, title in data.CHANGES.items()},
    "pandas": Row(
        "Bernoulli, 1M x 12, a DataFrame",
        Source(data.single, 10**6, 12, "binary"),
        ("from_frame", False),
        [Contender("scikit-learn newton-cholesky", "python:sklearn", ("from_frame", True))],
    ),
    **{
        link: _levels("bernoulli", f"Bernoulli {link}, 500k x 10", (500_000, 10), 2, [in_r("fastglm", link=link)], link)
        for link in ("probit", "cloglog", "cauchit")
    },
    **{
        f"cumulative-{link}": _levels(
            "cumulative",
            f"Cumulative {link}, 7 levels, 100k x 10",
            (100_000, 10),
            7,
            [in_r("orm.fit", link=link)],
            link,
        )
        for link in ("probit", "loglog")
    },
    "classes-3": replace(
        _levels("categorical", "Categorical, 3 levels, 3k x 6", (3000, 6), 3, [_NEWTON, _LBFGS]), target=1
    ),
    "classes-15": _levels("categorical", "Categorical, 15 levels, 100k x 20", (100_000, 20), 15, [_LBFGS]),
    "classes-50": _levels("categorical", "Categorical, 50 levels, 50k x 20", (50_000, 20), 50, [_LBFGS]),
    "cumulative-50": _levels("cumulative", "Cumulative, 50 levels, 50k x 20", (50_000, 20), 50, [in_r("orm.fit")]),
    "adjacent-25": _levels("adjacent_category", "Adjacent-category, 25 levels, 5k x 5", (5000, 5), 25, [in_r("acat")]),
    "formula": _formula("Formula, 1M rows, 5 numbers and 10 labels", 10**6, 10),
    "factor": _formula("Formula, 200k rows, 5 numbers and 400 labels", 200_000, 400),
    "predict-row": _predict("`predict` of 1 row x 8, 100 times", 1, False),
    "predict-row-formula": _predict("The same from a formula", 1, True),
    "predict-long": _predict("`predict` of 10M x 8", 10**7, False),
    "predict-classes": _predict("`predict` of 3M x 8, categorical", 3 * 10**6, False, "categorical"),
}
