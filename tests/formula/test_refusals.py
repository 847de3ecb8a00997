"""What cannot be fitted gets a message that names the cause."""

import datetime

import numpy as np
import pandas as pd
import pytest

import jaxglm as jg
from tests.formula.tables import BINARY, ORDINAL, SHARES


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: jg.fit("y ~ x", BINARY.assign(expo=1), "poisson", offset="log(expo)"),
        lambda: jg.fit("y ~ x", BINARY.assign(exposure=1), "poisson", offset="log_exposure"),
        lambda: jg.fit("y ~ x", BINARY, jg.Cumulative("log")),
        lambda: jg.fit("y ~ x", BINARY, jg.Bernoulli("robit")),
        lambda: jg.fit("y ~ x", BINARY, "truncated_poisson"),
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
