"""Tables as people bring them: their types, gaps and labels."""

import decimal
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxglm as jg
from tests.formula.tables import BINARY
from tests.support import FIVE, assert_same_fit, over, table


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


def test_later_edits_to_a_stack_change_nothing():
    X, y, w = (BINARY[name].to_numpy(float, copy=True).reshape(2, 75) for name in "xyw")
    fits = jg.fit_stacked(X[..., None], y, "bernoulli", weights=w)
    X[:, :9] = y[:, :9] = w[:, :9] = 1
    np.testing.assert_allclose(fits[0].loglik, jg.fit("y ~ x", BINARY[:75], "bernoulli", weights="w").loglik)
    np.testing.assert_allclose(fits[0].predict(), jg.fit("y ~ x", BINARY[:75], "bernoulli", weights="w").predict())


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
