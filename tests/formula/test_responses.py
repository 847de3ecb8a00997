"""The response: its spellings, its levels and proportions."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm

import jaxglm as jg
from tests.formula.tables import BINARY, NAMES, ORDINAL, SHARES
from tests.support import FIVE, assert_same_fit, over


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


def test_a_derived_response_keeps_its_missing_rows():
    data = BINARY.assign(z=BINARY.z.where(BINARY.index > 4))
    assert_same_fit(jg.fit("I(z > 1) ~ x", data, "bernoulli"), jg.fit("I(z > 1) ~ x", BINARY[5:], "bernoulli"))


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


def test_many_continuous_outcomes_are_refused():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 40))).assign(x=BINARY.x)
    with pytest.raises(jg.DataError, match="6,000 levels between them"):
        jg.fit_outcomes("~ x", data, "cumulative", range(40))
    with pytest.raises(jg.DataError, match="2,000 levels between them"):
        jg.fit_outcomes("~ x", data[:50], "cumulative", range(40))
