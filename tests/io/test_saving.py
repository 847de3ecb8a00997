"""Saved files, pickles and notebook views."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxglm as jg
from tests.io.support import FILES, resealed
from tests.support import FIVE, VARIANTS, over_variants, quiet, rich_table

FORMULA = "y ~ x + z + g"


@pytest.fixture
def reloaded(tmp_path):
    def through_a_file(result):
        result.save(tmp_path / "model.json")
        return jg.load(tmp_path / "model.json")

    return through_a_file


def assert_identical(got, want):
    pd.testing.assert_frame_equal(pd.DataFrame(got), pd.DataFrame(want), check_exact=True)


def assert_same_model(got, want, data):
    assert (got.summary(), repr(got), got.status) == (want.summary(), repr(want), want.status)
    assert_identical(got.tidy(), want.tidy())
    for kind in ("response", "link"):
        assert_identical(got.predict(data, kind), want.predict(data, kind))


@over_variants({name: case for name, case in VARIANTS.items() if name != "custom"} | {f.title: (f, {}) for f in FIVE})
def test_a_loaded_or_unpickled_fit_is_identical(family, options, reloaded):
    data = rich_table(family).assign(x=lambda d: d.x.where(d.index > 2))
    fit = jg.fit(FORMULA, data, family, weights="w", **options)
    for copy in (reloaded(fit), reloaded(reloaded(fit)), pickle.loads(pickle.dumps(fit))):
        assert_same_model(copy, fit, data)


def awkward_table():
    data = rich_table(jg.Cumulative())
    return data.assign(
        y=pd.Categorical.from_codes(data.y, ["<none>", "$a$", "é", "top"], ordered=True),
        band=pd.cut(data.s, 3),
        day=pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(data.w, "D"),
        **{"my year": 2000 + data.c},
    )


@pytest.mark.parametrize(
    "right",
    [
        "bs(x, 5) + cr(z, df=3, constraints='center') + poly(o, 2):scale(s)",
        "C(g, contr.sum) * center(x) + C(w, Treatment(2)) + C(c % 3, [[1, 0], [0, 2], [1, 1]]) + C(c > 9, Helmert)",
        "band + C(day, contr.poly) + np.log(s) + I(np.where(x > cut, 1, -np.pi)) + I(g.isin(['a']))",
        "`my year` + I(`my year`**2) + x + I(2 * x)",
        "scale(bs(x, 4)) + poly(z, 2, raw=True) + 2:o + standardize(s, center=False)",
        "1",
    ],
)
def test_transforms_contrasts_and_labels_survive(right, reloaded):
    data, cut = awkward_table(), 0.5  # noqa: F841
    with quiet():
        fit = jg.fit(f"y ~ {right}", data, "cumulative")
    assert_same_model(reloaded(fit), fit, data[::7])
    assert_identical(jg.predict_interval(reloaded(fit), data[:3]), jg.predict_interval(fit, data[:3]))


def test_a_new_process_predicts_the_same_and_the_file_holds_no_row(tmp_path):
    data = rich_table(jg.Cumulative())
    fit = jg.fit("y ~ bs(x, 4) + z + g", data, "cumulative", offset="o")
    fit.save(tmp_path / "fit.json")
    (tmp_path / "all.pickle").write_bytes(pickle.dumps((data, fit, jg.bootstrap(fit, 4, seed=0))))
    code = (
        "import jaxglm as jg, pickle; data, fit, replicates = pickle.load(open('all.pickle', 'rb')); "
        "pickle.dump((jg.load('fit.json').predict(data), jg.drop1(fit), replicates.weights(1)), open('out', 'wb'))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    probs, tests, weights = pickle.loads((tmp_path / "out").read_bytes())
    assert_identical(probs, fit.predict(data))
    pd.testing.assert_frame_equal(tests, jg.drop1(fit), rtol=1e-10)
    assert weights.sum() == len(data)
    text = (tmp_path / "fit.json").read_text()
    assert not any(str(value)[:12] in text for value in [*data.z, *data.o])


def test_arrays_and_a_chosen_model(reloaded):
    data = rich_table(jg.Cumulative())
    fit = jg.step(jg.fit_arrays(data[["o", "x", "z"]], data.y, "cumulative", scale="~ x1"), criterion="bic")
    assert_same_model(reloaded(fit), fit, data[["z", "x", "o"]])
    assert_identical(reloaded(fit).path, fit.path)


@pytest.mark.parametrize("family", FIVE, ids=str)
def test_separation_by_a_factor_is_saved(family, reloaded):
    data = rich_table(family).assign(y=lambda d: d.y * (d.g != "c") * (d.w != 2))
    with quiet():
        fit = jg.fit(f"{FORMULA} + C(w)", data, family)
    assert_same_model(reloaded(fit), fit, data)


@pytest.mark.parametrize("right", ["x + I(c == 3)", "I(c == 3)"])
@pytest.mark.parametrize("n_clusters", [2, 40])
def test_a_degenerate_sandwich_is_not_taken_for_damage(right, n_clusters, reloaded):
    data = rich_table(jg.Gaussian())
    with quiet():
        fit = jg.fit(f"y ~ {right}", data, "gaussian", cluster=data.c if n_clusters > 2 else data.c == 3)
        assert_same_model(reloaded(fit), fit, data)


def test_what_could_not_be_loaded_is_refused_and_leaves_the_old_file(tmp_path):
    data, path = rich_table(jg.Bernoulli()), tmp_path / "fit.json"
    path.write_text("old")

    def log(x):
        return x**2

    with quiet():
        separated = jg.fit("I(x + z + o > 1) ~ x + z + o", data, "bernoulli")
    for fit, message in [
        (jg.fit("y ~ log(s)", data, "bernoulli"), "log.s.*own function"),
        (jg.fit("y ~ I(x - x.mean())", data, "bernoulli"), "would run code"),
        (jg.fit("y ~ x", data, jg.Custom(lambda eta, y: -((y - eta[0]) ** 2))), "Custom"),
        (separated, "only its rows"),
    ]:
        with pytest.raises(jg.DataError, match=message):
            fit.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "code",
    [
        "open(MARK, 'w')",
        "np.save(MARK, x)",
        "x.to_csv(MARK)",
        "contr.to_csv(MARK)",
        "np.exp(x, where=open(MARK, 'w'))",
        "[open(MARK, 'w') for _ in [1]]",
        "(lambda: open(MARK, 'w'))()",
        "I(f'{open(MARK, chr(119))}')",
        "x.isin(open(MARK, 'w'))",
        "scale(x).__class__",
        "I(open)",
    ],
)
def test_loading_refuses_code(code, tmp_path):
    path, mark = tmp_path / "fit.json", tmp_path / "mark"
    jg.fit("y ~ np.exp(x)", rich_table(jg.Bernoulli()), "bernoulli").save(path)
    edited = path.read_text().replace("np.exp(x)", json.dumps(code.replace("MARK", f'"{mark}"'))[1:-1])
    path.write_text(resealed(json.loads(edited)))
    with pytest.raises(jg.DataError, match="would run code"):
        jg.load(path)
    assert not mark.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[1]", "not a model"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "version 3.*Upgrade"),
        (lambda text: text.replace('"params"', '"other"'), "damaged"),
    ],
)
def test_a_bad_file_is_explained(change, message, tmp_path):
    (tmp_path / "bad.json").write_text(change((FILES / "fit-version-1.json").read_text()))
    with pytest.raises(jg.DataError, match=message):
        jg.load(tmp_path / "bad.json")


def models_on_file():
    """What the files of each version hold."""
    data = jg.datasets.mental()
    fit = jg.fit("impairment ~ C(ses, contr.sum) + bs(life, 3)", data, jg.Cumulative("probit"), scale="~ ses")
    return data, {"fit": fit, "fits": jg.fit_groups("impairment ~ life", data, "continuation_ratio", by="ses")}


@pytest.mark.parametrize("version", [1, 2])
def test_files_of_every_version_open(version):
    data, models = models_on_file()
    for name, want in models.items():
        got = jg.load(FILES / f"{name}-version-{version}.json")
        pd.testing.assert_frame_equal(got.tidy(), want.tidy(), rtol=1e-5)
        pd.testing.assert_frame_equal(got.predict(data), want.predict(data), rtol=1e-5)


def test_a_file_that_names_its_transforms_as_formulaic_does(tmp_path):
    data = rich_table(jg.Bernoulli()).rename(columns={"x": "a b"})
    fit, path = jg.fit("y ~ center(`a b`)", data, "bernoulli"), tmp_path / "model.json"
    fit.save(path)
    assert "center(_q_612062_)" in path.read_text()
    path.write_text(resealed(json.loads(path.read_text().replace("_q_612062_", "a_b"))))
    np.testing.assert_allclose(jg.load(path).predict(data[:3]), fit.predict()[:3])


def test_a_loaded_fit_does_what_needs_no_rows_and_refuses_the_rest(reloaded):
    fit = jg.fit(FORMULA, rich_table(jg.Cumulative()), "cumulative")
    loaded = reloaded(fit)
    for tool in (jg.vif, jg.r_squared, lambda f: jg.wald_test(f, "g"), lambda f: jg.confint(f, method="wald")):
        assert_identical(tool(loaded), tool(fit))
    tools = [jg.confint, jg.drop1, jg.step, jg.brant, jg.parallel_test, jg.goodness_of_fit, jg.residuals, jg.simulate]
    tools += [jg.hauck_donner, jg.marginal_effects, jg.predict_interval, jg.grid, jg.relax, jg.Fit.predict]
    tools += [
        lambda f: jg.anova(f, f),
        lambda f: jg.bootstrap(f, 9),
        lambda f: jg.scan(f, [[1]]),
        lambda f: jg.score_test(f, "o"),
    ]
    for tool in tools:
        with pytest.raises(jg.DataError, match="table in memory"):
            tool(loaded)


def test_batches_are_saved_with_their_odd_members(reloaded):
    data = rich_table(jg.Cumulative(), 1500).assign(k=lambda d: d.c % 6)
    data["y"] = (
        data.y.mask((data.k == 0) & (data.g == "c"), 0).mask((data.k == 1) & (data.y == 2), 1).mask(data.k == 2, 3)
    )
    outcomes = data.assign(**{f"y{k}": data.y.where(data.k == k) for k in range(6)})
    X = data[["x", "z"]].to_numpy().reshape(10, -1, 2)
    with quiet():
        batches = [
            (jg.fit_groups(FORMULA, data, "cumulative", by=["k", "w"]), data),
            (jg.fit_outcomes("~ x + g", outcomes, "cumulative", [f"y{k}" for k in range(6)]), data),
            (jg.fit_stacked(X, data.y.to_numpy().reshape(10, -1), "poisson"), X),
        ]
    for fits, new in batches:
        for copy in (reloaded(fits), pickle.loads(pickle.dumps(fits))):
            for name in ("coef", "cov", "status", "loglik", "nobs"):
                assert_identical(getattr(copy, name), getattr(fits, name))
            assert_identical(copy.predict(new), fits.predict(new))
            for key in fits.status.index[fits.status != "too_few"][[0, -1]]:
                np.testing.assert_allclose(copy[key].tidy().iloc[:, :2], fits[key].tidy().iloc[:, :2], 1e-4)
                assert copy[key].deviance == pytest.approx(fits[key].deviance)
                assert copy[key].summary()


def test_notebook_views_keep_labels_as_text():
    data = awkward_table().rename(columns={"x": "<b>x"}).assign(g=lambda d: "<script>" + d.g)
    fit = jg.fit("y ~ `<b>x` + g", data, "cumulative")
    shrunk = jg.fit("y ~ `<b>x` + g", data, "cumulative", penalty=jg.ElasticNet(1))
    results = [
        fit,
        fit.summary(),
        jg.bootstrap(fit, 5, seed=0),
        jg.fit_groups("y ~ `<b>x`", data, "cumulative", by="g"),
    ]
    for result in results:
        view = result._repr_html_()
        assert "&lt;script&gt;" in view
        assert not any(raw in view for raw in ("<script>", "<b>x", "<none>"))
        assert "mathjax_ignore" in view
    assert "deviance" in jg.penalty_path(shrunk, [0.1])._repr_html_()
    assert all(len(repr(result)) < 160 for result in results if not isinstance(result, str))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas], ids=["polars", "Arrow"])
def test_every_call_takes_polars_and_arrow(convert):
    data = rich_table(jg.Cumulative())

    def calls(table):
        fit = jg.fit("y ~ x + g", table(data), "cumulative", cluster="c")
        groups = jg.fit_groups("y ~ x", table(data), "cumulative", by="g")
        return [
            jg.predict_interval(fit, table(data[:5])),
            jg.score_test(fit, "z"),
            jg.marginal_effects(fit),
            jg.bootstrap(fit, 3, "cluster", by="c", seed=0).samples,
            jg.scan(fit, table(data[["z", "o"]])),
            groups.predict(table(data)),
            jg.fit_outcomes("~ x", table(data), "cumulative", ["y", "w"]).coef,
            jg.fit_arrays(table(data[["x", "z"]]), table(data)["y"], "cumulative").coef,
        ]

    for got, want in zip(calls(convert), calls(lambda frame: frame), strict=True):
        assert_identical(got, want)
