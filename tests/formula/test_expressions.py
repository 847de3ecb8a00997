"""Names, transforms and Python expressions in a formula."""

import formulaic
import numpy as np
import pandas as pd
import pytest

import jaxglm as jg
from tests.formula.tables import BINARY, ORDINAL
from tests.support import assert_same_fit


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


def test_a_knot_moves_off_the_boundary():
    data = BINARY.assign(x=np.maximum(BINARY.x - BINARY.x.quantile(0.4), 0))
    inner = data.x.quantile(2 / 3)
    fit, want = (jg.fit(f"z ~ bs(x, {knots})", data, "gaussian") for knots in ("df=5", f"knots=[{inner}, {inner / 8}]"))
    np.testing.assert_allclose(fit.coef, want.coef)


def test_the_callers_names_do_not_hide_the_formula_language():
    C, scale = print, 3  # noqa: F841
    assert jg.fit("y ~ C(w) + scale(x)", BINARY, "bernoulli").converged


def test_an_ordinal_formula_cannot_lose_its_intercept():
    assert_same_fit(jg.fit("y ~ 0 + g", ORDINAL, "cumulative"), jg.fit("y ~ g", ORDINAL, "cumulative"))
