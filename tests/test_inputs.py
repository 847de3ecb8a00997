"""Data as people bring them: the clean result, or a message that names the cause."""

import datetime
import decimal
import io

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm

import jaxglm as jg
from tests.support import FIVE, assert_same_fit, over, table

BINARY, ORDINAL = table(jg.Bernoulli()), table(jg.Cumulative())
NAMES = np.array(["low", "mid", "high"])


@pytest.mark.parametrize(
    ("y", "event"),
    [
        (BINARY.y == 1, "True"),
        (BINARY.y + 1.0, "2"),
        (BINARY.y.map({0: "no", 1: "Yes"}), "Yes"),
        (BINARY.y.astype("boolean"), "True"),
        (BINARY.y.astype("Int8"), "1"),
        (BINARY.y.astype(bool).astype(object), "True"),
        (pd.Series(pd.Categorical.from_codes(BINARY.y, ["well", "ill"])), "ill"),
    ],
)
@pytest.mark.parametrize("gap", [False, True])
def test_every_spelling_of_a_binary_response(y, event, gap):
    y = y.where(y.index > 0, None) if gap else y
    want = jg.fit("y ~ x", BINARY[int(gap) :], "bernoulli")
    for fit in (jg.fit("y ~ x", BINARY.assign(y=y), "bernoulli"), jg.fit_arrays(BINARY[["x"]], y, "bernoulli")):
        np.testing.assert_allclose(fit.coef, want.coef)
        assert f"The event is {event};" in fit.summary()


def test_the_order_of_levels():
    want = jg.fit("y ~ x", ORDINAL, "cumulative").coef
    text = ORDINAL.assign(y=NAMES[ORDINAL.y])
    enum = pl.from_pandas(text).with_columns(pl.col("y").cast(pl.Enum(NAMES)))
    for data, options, levels in (
        (ORDINAL.assign(y=ORDINAL.y.map({0: 1, 1: 2, 2: 10})), {}, [1, 2, 10]),
        (text, {"levels": NAMES}, list(NAMES)),
        (text.assign(y=pd.Categorical(text.y, NAMES, ordered=True)), {}, list(NAMES)),
        (enum, {}, list(NAMES)),
        (enum.to_arrow(), {}, list(NAMES)),
    ):
        fit = jg.fit("y ~ x", data, "cumulative", **options)
        assert fit.levels == levels
        np.testing.assert_allclose(fit.coef, want)
    unordered = pl.from_pandas(text).with_columns(pl.col("y").cast(pl.Categorical))
    for data in (text, text.astype({"y": "category"}), unordered, pa.Table.from_pandas(text.astype({"y": "category"}))):
        with pytest.raises(jg.DataError, match=r"levels=\['high', 'low', 'mid'\]"):
            jg.fit("y ~ x", data, "cumulative")


@pytest.mark.parametrize("way", ["no rows", "dropped", "weight zero"])
@over(FIVE[1:])
def test_a_level_without_rows(family, way):
    extra = ORDINAL[: 3 * (way != "no rows")].assign(y=9, **({"x": np.nan} if way == "dropped" else {"w": 0}))
    data, want = (
        pd.concat([ORDINAL, extra], ignore_index=True),
        jg.fit_arrays(ORDINAL[["x"]], ORDINAL.y, family, weights=ORDINAL.w),
    )
    for fit in (
        lambda levels: jg.fit("y ~ x0", data.assign(x0=data.x), family, weights="w", levels=levels),
        lambda levels: jg.fit_arrays(data[["x"]], data.y, family, weights=data.w, levels=levels),
    ):
        with pytest.warns(jg.FitWarning, match="level 9 of 'y' has no rows"):
            assert_same_fit(fit([9, 0, 1, 2]), want)
        if family.needs_every_level:
            with pytest.raises(jg.DataError, match="level 9 of 'y' has no rows"):
                fit([0, 9, 1, 2])
        else:
            with pytest.warns(jg.FitWarning, match="level 9"):
                assert_same_fit(fit([0, 9, 1, 2]), want)


@over(FIVE)
def test_one_mask_for_missing_values_comes_before_transforms(family):
    data = table(family).assign(o=lambda d: d.z / 9, unused=np.nan).astype({"y": float, "w": float})
    options = {"weights": "w"} | ({} if family.slopes_per_level else {"offset": "o"})
    gaps = ["y", "x", "g", *options.values()]
    for row, column in enumerate(gaps):
        data.loc[row, column] = np.nan
    data.index = np.arange(len(data)) % 7
    formula = "y ~ scale(x) + g + bs(z, df=4)"
    fit = jg.fit(formula, data, family, **options)
    assert_same_fit(fit, jg.fit(formula, data.iloc[len(gaps) :], family, **options))
    assert fit.n_dropped == len(gaps)
    with pytest.raises(jg.DataError, match="'y' in 1, 'x' in 1, 'g' in 1"):
        jg.fit(formula, data, family, missing="raise", **options)


def test_missing_values_in_arrays():
    X, y = BINARY[["x", "z"]].to_numpy().copy(), BINARY.y.to_numpy(float)
    want = jg.fit_arrays(X[2:], y[2:], "bernoulli")
    X[0, 1] = y[1] = np.nan
    masked = np.ma.array(np.nan_to_num(X), mask=np.isnan(X)), np.ma.array(np.nan_to_num(y), mask=np.isnan(y))
    for arrays in ((X, y), masked, (X.astype(object), y.tolist()), (np.asfortranarray(X), y[:, None])):
        fit = jg.fit_arrays(*arrays, "bernoulli")
        assert_same_fit(fit, want)
        assert (fit.n_dropped, fit.predict().isna().sum()) == (2, 1)
    with pytest.raises(jg.DataError, match="'x1' in 1"):
        jg.fit_arrays(X, BINARY.y, "bernoulli", missing="raise")


def test_a_derived_response_keeps_its_missing_rows():
    data = BINARY.assign(z=BINARY.z.where(BINARY.index > 4))
    assert_same_fit(jg.fit("I(z > 1) ~ x", data, "bernoulli"), jg.fit("I(z > 1) ~ x", BINARY[5:], "bernoulli"))


PLAIN = BINARY.assign(
    a=lambda d: (30 * d.z).round(), b=lambda d: (d.x * 20).round().where(d.index > 0), t=lambda d: 1.0 * (d.w > 1)
)


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.convert_dtypes(),
        PLAIN.convert_dtypes(dtype_backend="pyarrow"),
        PLAIN.astype(object),
        PLAIN.astype({"a": "int8", "b": "Int8", "g": "string", "t": bool}),
        PLAIN.assign(a=PLAIN.a.map(decimal.Decimal), g=pd.Categorical(PLAIN.g, ["unused", "a", "b", "x", "c"])),
        PLAIN.assign(g=pd.arrays.ArrowExtensionArray(pa.array(PLAIN.g.tolist()).dictionary_encode())),
        PLAIN.sample(frac=1, random_state=0),
        pl.from_pandas(PLAIN, nan_to_null=False),
        pl.from_pandas(PLAIN).cast({"a": pl.Int8, "b": pl.Int32, "g": pl.Categorical, "t": pl.Boolean}),
        pa.Table.from_pandas(PLAIN),
        PLAIN.to_dict("list"),
    ],
    ids=lambda data: type(data).__name__,
)
def test_every_table_type_and_dtype(data):
    formula = "y ~ g + a:b + I(a * a * b) + I(t + t)"
    fit, want = jg.fit(formula, data, "bernoulli"), jg.fit(formula, PLAIN, "bernoulli")
    assert_same_fit(fit, want)
    np.testing.assert_allclose(want.predict(data).sort_index(), want.predict(PLAIN))


def test_series_are_aligned_on_the_index():
    want, shuffled = (
        jg.fit("y ~ x0", BINARY.assign(x0=BINARY.x), "bernoulli", weights="w"),
        BINARY.sample(frac=1, random_state=0),
    )
    assert_same_fit(jg.fit("y ~ x0", BINARY.assign(x0=BINARY.x), "bernoulli", weights=shuffled.w), want)
    assert_same_fit(jg.fit_arrays(BINARY[["x"]], shuffled.y, "bernoulli", weights=shuffled.w[::-1]), want)
    assert_same_fit(jg.fit_arrays(BINARY[["x"]].to_numpy(), BINARY.y, "bernoulli", weights=shuffled.w), want)
    with pytest.raises(jg.DataError, match="index of weights cannot be aligned"):
        jg.fit("y ~ x", BINARY[5:], "bernoulli", weights=BINARY.w[5:].reset_index(drop=True))


@pytest.mark.parametrize(
    "right",
    [
        "g * x",
        "x:g + z",
        "g:x + z",
        "g:C(w) + x",
        "0 + g + x",
        "0 + x:g",
        "g / x",
        "(x + z + g)**2",
        "C(g, contr.sum) + C(w, contr.poly):x",
        "C(g, Treatment('b')) + C(w, levels=[3, 1, 2])",
        "poly(x, 2):g + center(z)",
        "bs(x, df=4, include_intercept=True) + np.exp(z)",
        "2:x + I(z > 1) + {x * z}",
    ],
)
def test_the_design_is_that_of_formulaic(right):
    matrix = formulaic.model_matrix(right, BINARY)
    fit, want = (
        jg.fit(f"y ~ {right}", BINARY, "bernoulli"),
        jg.fit_arrays(matrix, BINARY.y, "bernoulli", intercept=False),
    )
    assert list(fit.coef.index) == list(matrix.columns)
    np.testing.assert_allclose(fit.coef, want.coef, atol=1e-7)
    np.testing.assert_allclose(fit.predict(BINARY[:3]), want.predict()[:3], atol=1e-9)


def test_awkward_names_and_the_dot():
    want = jg.fit("y ~ x + center(z) + C(g)", BINARY, "bernoulli", weights="w").coef.to_numpy()
    data = BINARY.rename(columns={"y": "réponse 1", "x": "scale", "z": "a b", "g": "C"})
    fit = jg.fit("`réponse 1` ~ scale + center(`a b`) + C", data, "bernoulli", weights="w")
    np.testing.assert_allclose(fit.coef, want)
    assert jg.fit("y ~ . - z", BINARY, "bernoulli", weights="w").terms == ["x", "g"]


@pytest.mark.parametrize(
    "name",
    ["1", "0", ".", "", "a`+I(1/0)+`x", "it's", "back\\", "class", "x.1", "\u00b5g", "a\nb", "{z}", "z:w", "_q_78_"],
)
def test_a_name_is_never_formula_text(name):
    data = BINARY[["y", "x", "z"]].rename(columns={"x": name})
    want = jg.fit("y ~ x + z", BINARY, "bernoulli")
    fit = jg.fit("y ~ .", data, "bernoulli")
    assert fit.terms == [name, "z"]
    np.testing.assert_allclose(fit.coef, want.coef)
    chosen = jg.step(fit, keep=[name, "z"])
    assert_same_fit(jg.fit(chosen.formula, data, "bernoulli"), fit)
    small = jg.fit("y ~ z", data, "bernoulli")
    assert jg.score_test(small, ".").statistic.item() == pytest.approx(
        jg.score_test(jg.fit("y ~ z", BINARY, "bernoulli"), "x").statistic.item()
    )
    quoted = "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"
    centred = jg.step(jg.fit(f"y ~ . - {quoted} + center({quoted})", data, "bernoulli"))
    np.testing.assert_allclose(centred.predict(data[:3]), centred.predict()[:3])


def test_names_that_differ_only_in_signs_learn_apart():
    data = BINARY.assign(**{"a b": BINARY.x, "a-b": BINARY.z, "a_b": BINARY.w})
    fit = jg.fit("y ~ scale(`a b`) + scale(`a-b`) + I(scale(`a b`) * a_b)", data, "bernoulli")
    np.testing.assert_allclose(fit.coef, jg.fit("y ~ scale(x) + scale(z) + I(scale(x) * w)", data, "bernoulli").coef)
    np.testing.assert_allclose(fit.predict(data[:3]), fit.predict()[:3])


def test_a_file_that_names_its_transforms_as_formulaic_does(tmp_path):
    data = BINARY.rename(columns={"x": "a b"})
    fit, path = jg.fit("y ~ center(`a b`)", data, "bernoulli"), tmp_path / "model.json"
    fit.save(path)
    assert "center(_q_612062_)" in path.read_text()
    path.write_text(path.read_text().replace("_q_612062_", "a_b"))
    np.testing.assert_allclose(jg.load(path).predict(data[:3]), fit.predict()[:3])


GAPPY = BINARY.assign(
    y=BINARY.y.where(BINARY.index % 7 > 0),
    x=BINARY.x.where(BINARY.index % 11 != 3),
    g=BINARY.g.where(BINARY.index % 13 != 5),
    k=BINARY.w.astype("Int64").where(BINARY.index % 9 != 2),
    t=(BINARY.w > 1).astype("boolean").where(BINARY.index % 9 != 2),
)


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("x.fillna(0)", lambda d: d.x.fillna(0)),
        ("k.fillna(9)", lambda d: d.k.fillna(9)),
        ("g.fillna('none')", lambda d: d.g.fillna("none")),
        ("x.isna()", lambda d: d.x.isna()),
        ("x.shift()", lambda d: d.x.shift()),
        ("lag(x)", lambda d: d.x.shift()),
        ("z.shift(-1, fill_value=0)", lambda d: d.z.shift(-1, fill_value=0)),
        ("x - x.mean()", lambda d: d.x - d.x.mean()),
        ("x.where(x > -1)", lambda d: d.x.where(d.x > -1)),
        ("np.where(z > 1, x, 0)", lambda d: d.x.where(d.z > 1, 0)),
        ("np.where(np.isnan(x), 0, x > 0)", lambda d: d.x > 0),
        ("x.fillna(0) > 0", lambda d: d.x > 0),
        ("x > 0", lambda d: (d.x > 0).where(d.x.notna())),
        ("x.gt(0)", lambda d: (d.x > 0).where(d.x.notna())),
        ("(x > 0).astype(int)", lambda d: (d.x > 0).where(d.x.notna())),
        ("np.where(x > 0, 1, 0)", lambda d: (d.x > 0).where(d.x.notna())),
        ("np.where(t & (w > 0), 1.0, 0.0)", lambda d: d.t),
        ("x.shift() > 0", lambda d: (d.x.shift() > 0).where(d.x.shift().notna())),
        ("g.str.startswith('a')", lambda d: (d.g == "a").where(d.g.notna())),
        ("C(k.fillna(9))", lambda d: d.k.fillna(9).astype("category")),
        ("C(k)", lambda d: d.k.astype("category")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_expression_sees_the_table_as_given_and_decides_what_is_missing(term, column):
    fit = jg.fit(f"y ~ {{{term}}}", GAPPY, "bernoulli")
    want = jg.fit("y ~ made", GAPPY.assign(made=column), "bernoulli")
    np.testing.assert_allclose(fit.coef, want.coef)
    assert fit.n_dropped == want.n_dropped
    for predicted in (fit.predict(), fit.predict(GAPPY)):
        np.testing.assert_allclose(predicted, want.predict())
    if "fill_value" in term or "mean" in term:
        with pytest.raises(jg.DataError, match="depends on other rows"):
            fit.predict(GAPPY[20:40])
    else:
        np.testing.assert_allclose(fit.predict(GAPPY[:20]), want.predict()[:20])


@pytest.mark.parametrize("term", ["scale({})", "I(2 * scale({}))", "bs({}, df=4)", "poly({}, 2)", "cr({}, df=3) - 1"])
def test_a_transform_learns_from_the_rows_used(term):
    fit = jg.fit("y ~ " + term.format("x.shift()"), GAPPY, "bernoulli")
    clean = GAPPY.assign(x=GAPPY.x.shift()).dropna(subset=["x", "y"])
    np.testing.assert_allclose(fit.coef, jg.fit("y ~ " + term.format("x"), clean, "bernoulli").coef)


@pytest.mark.parametrize("term", ["x.fillna(0)", "g.fillna('none')"])
def test_a_column_that_is_filled_in_has_no_effect_of_its_own(term):
    fit = jg.fit(f"y ~ z + {term}", GAPPY, "bernoulli")
    assert jg.marginal_effects(fit, "z").estimate.notna().all()
    with pytest.raises(jg.DataError, match="missing in some of the rows used"):
        jg.marginal_effects(fit)


def test_a_transformed_response_learns_from_the_rows_used():
    formula = "scale(z) ~ x"
    assert_same_fit(jg.fit(formula, GAPPY, "gaussian"), jg.fit(formula, GAPPY.dropna(subset="x"), "gaussian"))


def test_a_transform_sees_a_row_of_counts_once():
    data = pd.DataFrame({"dose": [1.0, 2, 3, 4, 5, 6], "dead": [0, 0, 3, 9, 13, 18]}).eval("alive = 20 - dead")
    plain = jg.fit("dead + alive ~ dose", data, "bernoulli").slopes.item()
    assert jg.fit("dead + alive ~ scale(dose)", data, "bernoulli").slopes.item() == pytest.approx(
        plain * data.dose.std()
    )


SHARES = BINARY.assign(
    n=5 * BINARY.w,
    s=lambda d: np.random.default_rng(0).binomial(d.n, 1 / (1 + np.exp(-2 * d.x))),
    p=lambda d: d.s / d.n,
)


@pytest.mark.parametrize("options", [{}, {"cov": "sandwich"}, {"cluster": SHARES.index % 30}])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_proportions_with_trials_are_a_table_of_counts(options, dtype):
    data = SHARES.assign(x0=SHARES.x, n=SHARES.n.where(SHARES.index > 0), p=SHARES.p.astype(dtype))
    want = jg.fit("s + I(n - s) ~ x0", data, "bernoulli", **options)
    for fit in (
        jg.fit("p ~ x0", data, "bernoulli", weights="n", **options),
        jg.fit_arrays(data.x, data.p, "bernoulli", weights=data.n, **options),
    ):
        pd.testing.assert_frame_equal(fit.tidy(), want.tidy())
        assert (fit.loglik, fit.nobs, fit.n_dropped) == pytest.approx((want.loglik, want.nobs, 1))


def test_proportions_alone_are_the_fractional_model():
    def peer(data):
        found = sm.GLM(data.p, sm.add_constant(data.x), sm.families.Binomial()).fit(cov_type="HC0", tol=1e-12)
        return [found.params, found.bse]

    for fit in (jg.fit("p ~ x", SHARES, "bernoulli"), jg.fit_arrays(SHARES.x, SHARES.p, "bernoulli")):
        np.testing.assert_allclose([fit.coef, fit.se], peer(SHARES), 1e-6)
        assert fit.nobs == pytest.approx(len(SHARES))
        assert "sandwich" in fit.summary()
    fits = jg.fit_groups("p ~ x", SHARES, "bernoulli", by="g")
    np.testing.assert_allclose([fits.coef.loc["a"], fits.se.loc["a"]], peer(SHARES[SHARES.g == "a"]), 1e-5)
    with pytest.raises(jg.DataError, match="holds proportions"):
        jg.fit_outcomes("~ x", SHARES, "bernoulli", ["p"])
    with pytest.raises(jg.DataError, match="holds proportions"):
        jg.fit_stacked(SHARES[["x"]].to_numpy()[None], SHARES.p.to_numpy()[None], "bernoulli")


def test_later_edits_to_a_stack_change_nothing():
    X, y, w = (BINARY[name].to_numpy(float, copy=True).reshape(2, 75) for name in "xyw")
    fits = jg.fit_stacked(X[..., None], y, "bernoulli", weights=w)
    X[:, :9] = y[:, :9] = w[:, :9] = 1
    np.testing.assert_allclose(fits[0].loglik, jg.fit("y ~ x", BINARY[:75], "bernoulli", weights="w").loglik)
    np.testing.assert_allclose(fits[0].predict(), jg.fit("y ~ x", BINARY[:75], "bernoulli", weights="w").predict())


def test_a_knot_moves_off_the_boundary():
    data = BINARY.assign(x=np.maximum(BINARY.x - BINARY.x.quantile(0.4), 0))
    inner = data.x.quantile(2 / 3)
    fit, want = (jg.fit(f"z ~ bs(x, {knots})", data, "gaussian") for knots in ("df=5", f"knots=[{inner}, {inner / 8}]"))
    np.testing.assert_allclose(fit.coef, want.coef)


@pytest.mark.parametrize(
    "bands", [["<38", ">38", "38"], ["<25", "25-35", ">35"], ["0", "1", "2+"], ["0", "1", "2 or more"]]
)
def test_bands_are_labels(bands):
    data = BINARY.assign(g=BINARY.g.map(dict(zip("abc", bands, strict=True))))
    assert jg.fit("y ~ g", data, "bernoulli").loglik == pytest.approx(jg.fit("y ~ g", BINARY, "bernoulli").loglik)


@pytest.mark.parametrize("first", [2**62, 2**63])
def test_large_identifiers_stay_distinct(first):
    ids = [None, *(first + int(w) for w in BINARY.w[1:])]
    want = jg.fit("y ~ C(w)", BINARY[1:], "bernoulli").loglik
    for data in (
        BINARY[1:].assign(id=np.array(ids[1:], np.uint64)),
        BINARY.assign(id=pd.array(ids, "UInt64")),
        BINARY.assign(id=pd.Series(ids, dtype=object)),
        pl.from_pandas(BINARY).with_columns(id=pl.Series(ids, dtype=pl.UInt64)),
    ):
        for right in ("C(id)", f"I(id == {first + 1}) + I(id == {first + 2})"):
            assert jg.fit(f"y ~ {right}", data, "bernoulli").loglik == pytest.approx(want)
    assert list(jg.fit_groups("y ~ x", data, "bernoulli", by="id").keys()) == [first + 1, first + 2, first + 3]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, dict])
def test_later_edits_change_nothing(kind):
    arrays = {name: BINARY[name].to_numpy(float, copy=True) for name in "yxz"}
    data, extra = kind(arrays), BINARY.w.to_numpy(float, copy=True)
    fit = jg.fit("y ~ x + extra", data, "bernoulli")
    before = jg.score_test(fit, "z + I(x**2)")
    extra[:50] = 9
    for name in "xz":
        if kind is dict:
            data[name][3] = 9
        else:
            (data.loc if kind is pd.DataFrame else data)[3, name] = 9
    pd.testing.assert_frame_equal(jg.score_test(fit, "z + I(x**2)"), before)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: jg.fit("y ~ x", BINARY.assign(expo=1), "poisson", offset="log(expo)"),
        lambda: jg.fit("y ~ x", BINARY.assign(exposure=1), "poisson", offset="log_exposure"),
        lambda: jg.fit("y ~ x", BINARY, jg.Bernoulli("log")),
        lambda: jg.fit("y ~ x", BINARY, jg.Bernoulli("robit")),
        lambda: jg.fit("y ~ x", BINARY, "quasipoisson"),
        lambda: jg.fit("y ~ x", BINARY, "inverse_gaussian"),
        lambda: jg.fit("y ~ x", BINARY, "gaussian", var_weights="w"),
        lambda: jg.fit("y ~ ns(x, 3)", BINARY, "gaussian"),
        lambda: jg.fit("y ~ log1p(z)", BINARY, "gaussian"),
        lambda: jg.fit("y ~ dose2", BINARY.assign(dose1=1), "gaussian"),
    ],
)
def test_a_suggestion_never_leads_to_another_model(attempt):
    with pytest.raises(jg.DataError, match="The choices are"):
        attempt()


def test_many_continuous_outcomes_are_refused():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 40))).assign(x=BINARY.x)
    with pytest.raises(jg.DataError, match="6,000 levels between them"):
        jg.fit_outcomes("~ x", data, "cumulative", range(40))
    with pytest.raises(jg.DataError, match="2,000 levels between them"):
        jg.fit_outcomes("~ x", data[:50], "cumulative", range(40))


def test_the_callers_names_do_not_hide_the_formula_language():
    C, scale = print, 3  # noqa: F841
    assert jg.fit("y ~ C(w) + scale(x)", BINARY, "bernoulli").converged


def test_an_ordinal_formula_cannot_lose_its_intercept():
    assert_same_fit(jg.fit("y ~ 0 + g", ORDINAL, "cumulative"), jg.fit("y ~ g", ORDINAL, "cumulative"))


def test_c_and_declared_categoricals_may_hold_anything():
    data = BINARY.assign(g=BINARY.g.map({"a": "1", "b": "1 ", "c": ""}))
    want = jg.fit("y ~ g", BINARY, "bernoulli").loglik
    assert jg.fit("y ~ C(g)", data, "bernoulli").loglik == pytest.approx(want)
    assert jg.fit("y ~ g", data.astype({"g": "category"}), "bernoulli").loglik == pytest.approx(want)


def test_fractional_weights_warn():
    with pytest.warns(jg.FitWarning, match="sampling_weights") as caught:
        fit = jg.fit("y ~ x", BINARY, "bernoulli", weights=BINARY.w * 1e-9)
    assert caught[0].filename == __file__
    np.testing.assert_allclose(fit.coef, jg.fit("y ~ x", BINARY, "bernoulli", weights="w").coef)


def changed(column, value, data=BINARY):
    return data.assign(**{column: [value, *data[column][1:]]})


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ x", ORDINAL, {}, "needs 2 values, but 'y' has 3: 0, 1, 2"),
        ("y ~ x", BINARY.assign(y="no"), {}, "only the value 'no'"),
        ("y ~ x", BINARY, {"levels": [1, 2]}, r"holds 0, missing from levels=\[1, 2\]"),
        ("y ~ x", changed("y", np.inf), {}, "'y' is infinite"),
        ("y ~ x", changed("x", -np.inf), {}, "'x' is infinite in 1"),
        ("y ~ log(w - 1)", BINARY, {}, r"'log\(w - 1\)' is infinite"),
        ("y ~ log(x)", BINARY, {}, r"log\(x\) is undefined"),
        ("y ~ x", changed("w", -2), {"weights": "w"}, "'w' must not be negative, but it holds -2"),
        ("y ~ x", changed("z", np.inf), {"offset": "z"}, "'z' is infinite"),
        ("y ~ x", BINARY, {"weights": "g"}, "'g' must hold numbers"),
        ("y ~ x", BINARY, {"weights": [1, 2]}, "one value for each of the 150 rows"),
        ("y ~ x", changed("x", "n/a"), {}, "'x' looks like numbers but holds text, such as 'n/a'"),
        ("y ~ log(w)", changed("w", "?"), {}, r"'w' looks like numbers .* '\?'"),
        ("y ~ w", BINARY.assign(w=BINARY.w.map("{},5".format)), {}, "such as '1,5'"),
        ("y ~ w", BINARY.assign(w=BINARY.w.map("{}2%".format)), {}, "such as '12%'"),
        ("y ~ g", changed("g", "A "), {}, "differ only in case, spaces or Unicode form: 'A ', 'a'"),
        ("y ~ g", changed("g", " "), {}, "blank label ' '"),
        ("y ~ g", BINARY.assign(g=BINARY.index.map("id-{}".format)), {}, "like an identifier"),
        ("y ~ g", BINARY.assign(g=pd.date_range("2020", periods=150)), {}, "has the type datetime"),
        ("y ~ g", BINARY.assign(g=BINARY.w.map(lambda w: datetime.date(2020, 1, w))), {}, "holds dates"),
        ("y ~ g", BINARY.assign(g=BINARY.w.map("2020-01-0{}".format)), {}, "holds dates"),
        ("y ~ g", BINARY.assign(g=pd.period_range("2020", periods=3, freq="M")[BINARY.w - 1]), {}, "holds dates"),
        ("y ~ w", changed("w", "89 or older").astype({"w": "category"}), {}, "mixes numbers with text"),
        ("y ~ g", BINARY.assign(g=[*map(str, range(49)), "49+"] * 3), {}, "looks like numbers"),
        ("y ~ x", changed("x", "<0.01"), {}, "such as '<0.01'"),
        ("y ~ g", BINARY.assign(g=["caf\u00e9", "cafe\u0301", "tea"] * 50), {}, r"Unicode form: 'cafe\\u0301'"),
        ("y ~ . + log(z)", BINARY.assign(**{"log(z)": BINARY.x}), {}, "both a column's name and a term"),
        ("y ~ log(x.fillna(1))", BINARY, {}, "is undefined"),
        ("y ~ bs(x, df=6000)", BINARY, {}, "6,000 columns, over the limit"),
        ("y ~ poly(x, 6000)", BINARY, {}, "6,000 columns, over the limit"),
        ("y ~ (.)**4", BINARY.assign(**{f"v{j}": 1.0 for j in range(40)}), {}, "more terms than the limit"),
        (
            "y ~ (.) * (.) * (.) * (.)",
            BINARY.assign(**{f"v{j}": 1.0 for j in range(40)}),
            {},
            "more terms than the limit",
        ),
        ("y ~ x", BINARY.assign(y=BINARY.y + 0.5), {}, "holds proportions, but also 1.5"),
        ("p ~ x", SHARES, {"cov": "observed"}, "needs the trials"),
        ("y ~ g", BINARY.assign(g="a"), {}, "only the level 'a'"),
        ("y ~ C(g, levels=['a', 'b'])", BINARY, {}, "has the level 'c'"),
        ("y ~ C(g, Treatment('q'))", BINARY, {}, "Cannot code"),
        ("y ~ Intercept", BINARY.assign(Intercept=BINARY.x), {}, "named 'Intercept'"),
        ("y ~ C(C)", BINARY.assign(C=BINARY.g), {}, "both a column and a function"),
        ("y ~ x", pd.concat([BINARY, BINARY.x], axis=1), {}, "Several columns are named 'x'"),
        ("y ~ X", BINARY, {}, "no column 'X'. Did you mean 'x'"),
        ("y ~ . - zz", BINARY, {}, "no column 'zz'"),
        ("y ~ x + offset(z)", BINARY, {}, "Pass offset="),
        ("y ~ lgo(z)", BINARY, {}, "Did you mean 'log'"),
        ("y ~ x", BINARY, {"wieghts": "w"}, "Did you mean 'weights'"),
        ("y ~ x", BINARY, {"missing": "omit"}, "missing='omit' is not known"),
        ("y ~ x", BINARY, {"reference": 0}, "has no reference level"),
        ("y ~ x", BINARY, {"dtype": "float16"}, "dtype='float16'"),
        ("y ~ x", BINARY, {"devices": "abacus"}, "devices='abacus'"),
        ("y ~ x", BINARY, {"max_iter": 0}, "max_iter=0"),
        ("y ~ x", BINARY, {"start": [0]}, "each of 2 coefficients"),
        ("y ~ x", BINARY, {"family": "binomial"}, "family='binomial' is not known"),
        ("y ~ x", BINARY, {"family": jg.Bernoulli}, "with the parentheses"),
        ("y ~ x", BINARY, {"family": "categorical", "offset": "z"}, "takes no offset"),
        ("z ~ x", BINARY, {"family": "categorical"}, "150 different values"),
        ("y ~ x^2", BINARY, {}, r"I\(x\*\*2\)"),
        ("y ~ z + x**2", BINARY, {}, r"I\(x\*\*2\)"),
        ("y ~ x * x", BINARY, {}, r"I\(x\*\*2\)"),
        ("y ~ I(x^2)", BINARY, {}, r"Write \*\*"),
        ("w - y ~ x", BINARY, {}, "Left of '~'"),
        ("y ~ x | g", BINARY, {}, "random effects"),
        ("y ~ x +", BINARY, {}, "Cannot read"),
        ("x + z", BINARY, {}, "no response"),
        ("y ~ I(x * BINARY.z)", BINARY, {}, "reaches into the table"),
        ("y ~ x", BINARY.assign(x=np.nan), {}, "'x' is missing in 150"),
        ("y ~ x", BINARY[:0], {}, "None of the 0 rows"),
        ("y ~ x", BINARY.to_numpy(), {}, "not a ndarray"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(formula, data, options, message):
    with pytest.raises(jg.DataError, match=message):
        jg.fit(formula, data, **({"family": "bernoulli"} | options))


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (changed("z", np.inf)[["x", "z"]].to_numpy(), {}, "'x1' holds inf"),
        (BINARY[["x", "g"]], {}, "'g' must hold numbers"),
        (np.ones((150, 2, 2)), {}, "must have shape"),
        (np.ones((7, 2)), {}, "each of the 7 rows"),
        (np.full((150, 1), np.nan), {}, "No row is complete"),
        (BINARY[["x"]], {"weights": "w"}, "pass the values"),
        (BINARY[["x"]], {"family": "cumulative", "intercept": False}, "thresholds are the intercepts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_of_arrays(X, options, message):
    with pytest.raises(jg.DataError, match=message):
        jg.fit_arrays(X, BINARY.y, **({"family": "bernoulli"} | options))


CLEAN = BINARY.assign(y=BINARY.y.map({0: "no", 1: "yes"})).round(3)
CSV = CLEAN.to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ufeff" + CSV.replace("\n", "\r\n") + "\r\n\r\n", None),
        (CSV + ",,,,\n,,,,\n", None),
        (CSV + "1,2,a,1,NA\nN/A,2,a,1,no\n", None),
        (CLEAN.to_csv(quoting=1), None),
        (CSV.replace("yes", "TRUE").replace("no", "FALSE") + "1,2,a,1,\n", None),
        (CLEAN.to_csv(index=False, sep=";"), "another separator"),
        (CLEAN.to_csv(index=False, decimal=","), "'x' looks like numbers"),
        ("Survey results,,,,\n" + CSV, "lines above its header"),
        (CSV.replace(",", ", "), "Did you mean ' y'"),
        (CSV + CSV, "'x' looks like numbers but holds text, such as 'x'"),
        (CSV + "Total,210,a,300,no\n", "such as 'Total'"),
        (CSV + "1,2,a,1,Yes\n", "'Yes', 'yes'"),
    ],
    ids=lambda value: "" if value and len(value) > 99 else value,
)
def test_messy_csv_files(text, message):
    data = pd.read_csv(io.StringIO(text))
    if message is None:
        assert_same_fit(jg.fit("y ~ x + g", data, "bernoulli"), jg.fit("y ~ x + g", CLEAN, "bernoulli"))
    else:
        with pytest.raises(jg.DataError, match=message):
            jg.fit("y ~ x + g", data, "bernoulli")
