import numpy as np
import pandas as pd
import pytest

import jaxglm as jg
from tests.support import FIVE, n_levels, over, table, textbook_probs

BINARY = table(jg.Bernoulli())


@over(FIVE)
def test_every_kind(family):
    offset = {} if family.slopes_per_level else {"offset": "z"}
    fit, new = (
        jg.fit("y ~ x", table(family), family, **offset),
        table(family, 20, seed=1).drop(columns="y").set_index("g"),
    )
    want = textbook_probs(family, fit.coef, new[["x"]], new.z.to_numpy())
    probs = fit.predict(new, kind="probs")
    pd.testing.assert_frame_equal(probs, pd.DataFrame(want, new.index, fit.levels))
    assert fit.predict(new, "class").tolist() == want.argmax(axis=1).tolist()
    np.testing.assert_allclose(fit.predict(new), want[:, 1] if n_levels(family) == 2 else want)

    link, x, z = fit.predict(new, "link"), new[["x"]].to_numpy(), new[["z"]].to_numpy()
    if family.slopes_per_level:
        np.testing.assert_allclose(link, np.log(want[:, 1:] / want[:, :1]))
        with pytest.raises(jg.DataError, match="needs ordered levels"):
            fit.predict(new, "cumulative")
    else:
        eta = x * fit.coef["x"] + z
        np.testing.assert_allclose(
            link, fit.coef.to_numpy()[:2] - eta if family.ordinal else fit.coef.iloc[0] + eta[:, 0]
        )
        np.testing.assert_allclose(fit.predict(new, "cumulative"), want.cumsum(axis=1))


@over(FIVE)
def test_missing_values_give_nan_in_their_rows_only(family):
    data = table(family).astype({"y": float})
    data.loc[0, "x"] = data.loc[1, "g"] = data.loc[2, "y"] = np.nan
    data.loc[3, "w"] = 0
    data.index = data.index % 4
    fit = jg.fit("y ~ scale(x) + g", data, family, weights="w")
    probs = fit.predict(data, "probs")
    pd.testing.assert_frame_equal(fit.predict(kind="probs"), probs)
    pd.testing.assert_frame_equal(fit.predict(data.iloc[[7]], "probs"), probs.iloc[[7]])
    assert probs.index.equals(data.index)
    assert (
        np.flatnonzero(probs.isna().any(axis=1)).tolist()
        == np.flatnonzero(fit.predict(kind="class").isna()).tolist()
        == [0, 1]
    )
    assert fit.predict(data[:0], "probs").shape == (0, n_levels(family))
    assert fit.predict({"x": [None], "g": [None]}, "probs").isna().all(axis=None)


@pytest.mark.parametrize("formula", ["y ~ w", "y ~ C(w)", "y ~ w:x"])
def test_factors_are_coded_as_in_fitting(formula):
    fit = jg.fit(formula, BINARY.assign(w=pd.Categorical(BINARY.w, [2, 3, 1])), "bernoulli")
    for w in (BINARY.w, BINARY.w * 1.0, BINARY.w.astype(str), pd.Categorical(BINARY.w, [9, 3, 2, 1])):
        pd.testing.assert_series_equal(fit.predict(BINARY.assign(w=w)[:4]), fit.predict()[:4])
    with pytest.raises(jg.DataError, match="has the level 7, which is not among"):
        fit.predict(BINARY.assign(w=7))


def test_the_callers_variables_are_frozen():
    knee, extra = np.array(0.5), BINARY.z.to_numpy()
    fit = jg.fit("y ~ np.maximum(x, knee) + extra", BINARY, "bernoulli")
    knee += 1
    pd.testing.assert_series_equal(fit.predict(BINARY.assign(extra=extra)), fit.predict())
    with pytest.raises(jg.DataError, match="no column 'extra'"):
        fit.predict(BINARY)


@pytest.mark.parametrize(
    "term", ["I(x - x.mean())", "I(x / np.std(x))", "x.rank()", "pd.qcut(x, 3, labels=False)", "demean(x)"]
)
def test_terms_that_depend_on_other_rows_are_never_recomputed(term):
    def demean(values):
        return values - values.mean()

    fit = jg.fit(f"y ~ {{{term}}}", BINARY, "bernoulli")
    assert fit.predict().notna().all()
    for new in (BINARY[BINARY.x > 0], BINARY.assign(x=0.5)[:1]):
        with pytest.raises(jg.DataError, match="depends on other rows"):
            fit.predict(new)


def test_the_callers_function_is_used_until_it_changes():
    power = 2

    def curve(values):
        return values**power

    fit = jg.fit("y ~ curve(x)", BINARY, "bernoulli")
    pd.testing.assert_series_equal(fit.predict(BINARY[:3]), fit.predict()[:3])
    power = 3
    with pytest.raises(jg.DataError, match="changed since"):
        fit.predict(BINARY[:3])
    with pytest.raises(jg.DataError, match="changed since"):
        jg.score_test(fit, "z")


def test_a_spline_continues_past_its_range(tmp_path):
    fit, beyond = jg.fit("z ~ bs(x, df=3)", BINARY, "gaussian"), [BINARY.x.min() - 0.5, BINARY.x.max() + 0.1]
    fit.save(tmp_path / "model.json")
    for model in (fit, jg.load(tmp_path / "model.json")):
        with pytest.warns(jg.FitWarning, match="extrapolated") as caught:
            found = model.predict({"x": beyond})
        assert caught[0].filename == __file__
        np.testing.assert_allclose(found, np.polyval(np.polyfit(BINARY.x, BINARY.z, 3), beyond))


def test_arrays_and_an_offset_given_as_values():
    fit = jg.fit_arrays(BINARY[["x", "w"]], BINARY.y, "bernoulli", offset=BINARY.z)
    want = fit.predict()
    pd.testing.assert_series_equal(fit.predict(BINARY[["w", "z", "x"]], offset=BINARY.z), want)
    np.testing.assert_allclose(fit.predict(BINARY[["x", "w"]].to_numpy(), offset=BINARY.z), want)
    for X, options, message in (
        (BINARY[["x", "w"]], {}, "Pass those of the new rows"),
        (BINARY[["x", "z"]], {"offset": BINARY.z}, "lacks the fitted columns 'w'"),
        (np.ones((2, 3)), {"offset": [0, 0]}, r"shape \(rows, 2\)"),
        ([[np.inf, 1]], {"offset": [0]}, "'x0' holds an infinite"),
        (None, {"kind": "prob"}, "Did you mean 'probs'"),
    ):
        with pytest.raises(jg.DataError, match=message):
            fit.predict(X, **options)
