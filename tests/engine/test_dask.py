"""Dask DataFrames, streamed and on a cluster of worker processes."""

from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import jaxglm as jg
from jaxglm.formula import partitions
from tests.support import FIVE, VARIANTS, assert_same_fit, over_variants, quiet, rich_table

FORMULA = "y ~ x + z + g"


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """So that the stand-in is a small part of these tables, as it is of real ones."""
    monkeypatch.setattr(partitions, "_SAMPLE_ROWS", 150)


@pytest.fixture
def passes(monkeypatch):
    calls, each = [], partitions.each
    monkeypatch.setattr(partitions, "each", lambda *arguments: calls.append(1) or each(*arguments))
    return calls


def awkward_partitions(data):
    """Sorted by the response and the factor, with one partition that is empty and one that is all missing."""
    data = data.sort_values(["y", "g"], ignore_index=True)
    data.loc[300:319, "x"] = np.nan
    bounds = [0, 100, 100, 300, 320, 900, len(data)]
    parts = [data[start:stop] for start, stop in pairwise(bounds)]
    return data, dd.from_delayed([dask.delayed(part) for part in parts], meta=data[:0])


@over_variants(VARIANTS | {family.title: (family, {}) for family in FIVE})
def test_the_answer_is_that_in_memory(family, options):
    data, table = awkward_partitions(rich_table(family, 1500))
    got, want = (jg.fit(FORMULA, source, family, weights="w", **options) for source in (table, data))
    np.testing.assert_allclose(got.tidy().iloc[:, :2], want.tidy().iloc[:, :2], 1e-6, 1e-8)
    assert got.summary() == want.summary()
    lazy = got.predict(table)
    assert dask.is_dask_collection(lazy)
    np.testing.assert_allclose(lazy.compute(), want.predict(data), 1e-6)


def test_categories_do_not_depend_on_the_partitions():
    data = rich_table(jg.Bernoulli()).assign(y=lambda d: d.y.map({0: "no", 1: "yes"}))
    data = data.sort_values(["y", "g"], ascending=False, ignore_index=True)
    table = dd.from_pandas(data, 9).astype({"y": "category", "g": "category"})
    pd.testing.assert_series_equal(*(jg.fit(FORMULA, source, "bernoulli").coef for source in (table, data)), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"weights": "n", "cov": "sandwich"}])
def test_proportions_in_one_partition_only(options):
    data = rich_table(jg.Bernoulli()).assign(y=lambda d: d.y.where(d.index != 400, 0.5), n=4)
    got, want = (jg.fit(FORMULA, source, "bernoulli", **options) for source in (dd.from_pandas(data, 3), data))
    np.testing.assert_allclose([got.coef, got.se], [want.coef, want.se], 1e-6)


def test_rare_levels_and_rare_departures_from_aliasing_are_found(passes):
    data = rich_table(jg.Cumulative(), 3000).assign(twin=lambda d: d.x + d.z, copy=lambda d: 2 * d.x)
    data.loc[[1501, 1502, 1503], ["g", "y"]] = [["rare", 0], ["rare", 1], ["rare", 3]]
    data.loc[[701, 702, 703], ["twin", "y"]] = [[0.1, 0], [0.2, 1], [0.3, 2]]
    data.loc[2222, "y"] = 9
    formula = (
        "y ~ x + z + g + twin + copy + I(s + 3000) + I((s + 3000)**2) + bs(o, knots=[0], lower_bound=-2, upper_bound=2)"
    )
    with pytest.warns(jg.FitWarning, match="Aliased, and so NaN: 'copy'\\."):
        got = jg.fit(formula, dd.from_pandas(data, 4), "cumulative")
    with quiet():
        want = jg.fit(formula, data, "cumulative")
    np.testing.assert_allclose([got.coef, got.se], [want.coef, want.se], 1e-5)


def test_a_table_of_counts_from_parquet_takes_few_passes(tmp_path, passes):
    data = rich_table(jg.Bernoulli(), 4000).assign(no=lambda d: d.w, unused="text")
    dd.from_pandas(data, 5).to_parquet(tmp_path)
    fit = jg.fit("y + no ~ x + g", dd.read_parquet(tmp_path), "bernoulli")
    assert_same_fit(fit, jg.fit("y + no ~ x + g", data, "bernoulli"))
    assert len(passes) <= 8


def test_counts_that_a_sample_would_miss():
    data = pd.DataFrame({"a": np.arange(200_000) % 7, "b": np.arange(200_000) % 7, "x": np.arange(200_000) % 11})
    data.loc[[70_001, 150_003], ["a", "b", "x"]] = [[4, 3, 4], [3, 1, 6]]
    assert_same_fit(*(jg.fit("I(a - b) ~ x", table, "poisson") for table in (dd.from_pandas(data, 2), data)))


def test_groups_need_a_name():
    with pytest.raises(jg.DataError, match="by must be the name"):
        jg.fit_groups(FORMULA, dd.from_pandas(rich_table(jg.Bernoulli()), 2), "bernoulli", by=None)


def test_an_unreadable_partition_is_an_error(tmp_path):
    dd.from_pandas(rich_table(jg.Bernoulli()), 4).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)
    (tmp_path / "part.2.parquet").write_bytes(b"not parquet")
    with pytest.raises(ValueError, match="Parquet"):
        jg.fit(FORMULA, table, "bernoulli")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ scale(x)", {}, "scale.x. learns from the data"),
        ("y ~ bs(x, 4)", {}, "learns from the data"),
        ("y ~ poly(x, 2)", {}, "learns from the data"),
        ("y ~ I(x - x.mean())", {}, "other rows"),
        ("I(x > x.median()) ~ z", {}, "other rows"),
        ("y ~ I(x.isin(z))", {}, "other rows"),
        ("y ~ I(z * (x @ x))", {}, "other rows"),
        ("y ~ I(z * np.vecdot(x, x))", {}, "other rows"),
        ("y ~ I(z * (1 in s))", {}, "other rows"),
        ("y ~ C(g, levels=g)", {}, "other rows"),
        ("I(scale(z) > 0) ~ x", {}, "learns from the data"),
        ("y ~ xx", {}, "no column 'xx'"),
        ("y ~ x", {"weights": np.ones(500)}, "name of a column"),
        ("y ~ x", {"solver": "lbfgs"}, "solver='newton'"),
        ("y ~ gaps", {"missing": "raise"}, "missing"),
        ("y ~ late", {}, "infinite"),
    ],
)
def test_what_cannot_be_done_by_partitions_is_refused(formula, options, message):
    data = rich_table(jg.Bernoulli()).assign(
        gaps=lambda d: d.x.where(d.index != 400), late=lambda d: d.gaps.fillna(np.inf)
    )
    with pytest.raises(jg.DataError, match=message):
        jg.fit(formula, dd.from_pandas(data, 3), "bernoulli", **options)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_separation_is_never_taken_for_a_maximum(link):
    data = rich_table(jg.Bernoulli()).assign(y=lambda d: d.y * (d.g != "c"))
    for formula in (FORMULA, "y ~ x + I(x + (g == 'c'))"):
        with pytest.raises(jg.ConvergenceError, match="separation"):
            jg.fit(formula, dd.from_pandas(data, 2), jg.Bernoulli(link))


def test_nothing_collects_the_table():
    table = dd.from_pandas(rich_table(jg.Bernoulli()), 3)
    fit = jg.fit(FORMULA, table, "bernoulli")
    for call in [
        lambda: jg.bootstrap(fit, 10),
        lambda: jg.drop1(fit),
        lambda: jg.predict_interval(fit, table),
        lambda: jg.fit_outcomes("~ x", table, "bernoulli", ["y"]),
        lambda: jg.fit_arrays(table[["x"]], table.y, "bernoulli"),
        lambda: jg.fit_arrays(np.arange(500), table.y, "bernoulli"),
        lambda: jg.scan(jg.fit(FORMULA, table.compute(), "bernoulli"), table[["o"]]),
    ]:
        with pytest.raises(jg.DataError, match="in memory"):
            call()


def assert_same_groups(table, data, by):
    with quiet():
        got, want = (jg.fit_groups(FORMULA, source, "cumulative", by=by) for source in (table, data))
    pd.testing.assert_series_equal(got.status, want.status, check_index_type=False)
    np.testing.assert_allclose([got.coef, got.se], [want.coef, want.se], 1e-4, 1e-5)
    np.testing.assert_allclose(got.predict(table).compute(), want.predict(data), atol=1e-5)


@pytest.mark.parametrize("by", ["k", ["w", "k"]])
def test_groups(by):
    data = rich_table(jg.Cumulative(), 3000).assign(k=lambda d: (d.c % 7).where(d.index > 5))
    data["y"] = (
        data.y.mask(data.k == 2, 1).mask((data.k == 3) & (data.g == "c"), 0).mask((data.k == 4) & (data.y == 1), 2)
    )
    data, table = awkward_partitions(data)
    assert_same_groups(table, data, by)


@pytest.mark.xdist_group("cluster")
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_cluster_keeps_its_partitions_and_survives_the_loss_of_a_worker(monkeypatch, tmp_path):
    data = rich_table(jg.Cumulative(), 4000)
    dd.from_pandas(data, 6).to_parquet(tmp_path / "table")
    want, each, held = jg.fit(FORMULA, data, "cumulative"), partitions.each, []
    settings = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    settings["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, local_directory=tmp_path, silence_logs=50, **settings
        ) as cluster,
        Client(cluster) as client,
    ):

        def watched(function, parts):
            found = each(function, parts)
            held.append(
                {worker: sum("_read-" in str(key) for key in keys) for worker, keys in client.has_what().items()}
            )
            if len(held) == 3:
                victim = max(held[-1], key=held[-1].get)
                client.restart_workers([victim])
                held.append(victim)
            return found

        monkeypatch.setattr(partitions, "each", watched)
        table = dd.read_parquet(tmp_path / "table")
        assert_same_fit(jg.fit(FORMULA, table, "cumulative"), want)
        assert sum(held[2].values()) >= table.npartitions
        assert held[3] not in held[-1]
        monkeypatch.setattr(partitions, "each", each)
        assert_same_groups(table, data, "w")
