"""Every tool on every family and model option: it works, or refuses by name."""

import numpy as np
import pandas as pd
import pytest

import jaxglm as jg
from tests.support import FIVE, VARIANTS, over_variants, quiet, rich_table

FORMULA = "y ~ x + z + g"
TOOLS = {
    "confint": jg.confint,
    "confint wald": lambda fit: jg.confint(fit, method="wald"),
    "drop1": jg.drop1,
    "wald_test": lambda fit: jg.wald_test(fit, "g"),
    "contrast": lambda fit: jg.contrast(fit, f"{fit.coef.index[0]} - 2 * {fit.coef.index[-1]}"),
    "score_test": lambda fit: jg.score_test(fit, "x:z"),
    "step": lambda fit: jg.step(fit, "both", scope="o").coef,
    "brant": jg.brant,
    "parallel_test": lambda fit: jg.parallel_test(fit).query("status == 'ok'"),
    "goodness_of_fit": jg.goodness_of_fit,
    "r_squared": jg.r_squared,
    "vif": jg.vif,
    "hauck_donner": jg.hauck_donner,
    **{
        f"residuals {kind}": lambda fit, kind=kind: jg.residuals(fit, kind)
        for kind in ("response", "pearson", "deviance", "quantile")
    },
    "simulate": lambda fit: jg.simulate(fit, 2, 0),
    "marginal_effects": jg.marginal_effects,
    "predict_interval": jg.predict_interval,
    "penalty_path": lambda fit: jg.penalty_path(fit, [0.1, 0.01]).cv,
}
LIKELIHOOD = {"confint", "drop1", "step", "brant", "parallel_test", "goodness_of_fit", "anova"}
ERRORS = {
    "confint wald",
    "wald_test",
    "contrast",
    "score_test",
    "vif",
    "hauck_donner",
    "marginal_effects",
    "predict_interval",
}


def refusals(family, options):
    """From the table in the inference guide."""
    shrunk, refused = isinstance(options.get("penalty"), jg.ElasticNet), set()
    for holds, tools in [
        (shrunk, LIKELIHOOD | ERRORS),
        (not shrunk, {"penalty_path"}),
        ({"cluster", "sampling_weights"} & set(options), LIKELIHOOD),
        (options.get("penalty") == jg.Firth(), {"anova", "step", "score_test", "brant", "parallel_test"}),
        (not family.ordinal or options.get("nonparallel") is True, {"parallel_test"}),
        (not isinstance(family, jg.Cumulative) or {"nonparallel", "scale"} & set(options), {"brant"}),
        (isinstance(family, jg.Gaussian | jg.Custom), {"goodness_of_fit"}),
        (
            isinstance(family, jg.Custom),
            {"r_squared", "hauck_donner", "residuals pearson", "residuals deviance", "residuals quantile"},
        ),
    ]:
        refused |= tools if holds else set()
    return refused


@over_variants(VARIANTS | {family.title: (family, {}) for family in FIVE})
def test_each_tool_works_or_refuses(family, options):
    data = rich_table(family)
    fit, smaller = (jg.fit(formula, data, family, **options) for formula in (FORMULA, "y ~ x + z"))
    tools = TOOLS | {"anova": lambda fit: jg.anova(smaller, fit)[1:]}
    for name, tool in tools.items():
        if name in refusals(family, options):
            with pytest.raises(jg.DataError, match=rf"{name.split()[0]}|profile|Custom"):
                tool(fit)
            continue
        with quiet():
            values = pd.DataFrame(tool(fit)).drop(columns="aic", errors="ignore").select_dtypes(["number", "bool"])
        assert values.size, name
        assert np.isfinite(values.to_numpy(float)).all(), name


@over_variants({name: VARIANTS[name] for name in ("partial", "firth", "gaussian", "poisson")})
def test_weights_equal_repeated_rows_in_every_tool(family, options):
    data = rich_table(family)
    weighted = jg.fit(FORMULA, data, family, weights="w", **options)
    repeated = jg.fit(FORMULA, data.loc[data.index.repeat(data.w)], family, **options)
    for name in TOOLS.keys() - refusals(family, options) - {"residuals quantile"}:
        with quiet():
            got, want = (pd.DataFrame(TOOLS[name](fit)).select_dtypes("number") for fit in (weighted, repeated))
        got = got.loc[want.index] if got.index.is_unique else got
        np.testing.assert_allclose(got, want, 1e-5, 1e-6, err_msg=name)


@pytest.mark.parametrize("trouble", ["aliased", "separated", "arrays", "counts", "member", "no terms", "float32"])
def test_awkward_fits_give_results_or_our_errors(trouble):
    data = rich_table(jg.Cumulative())
    with quiet():
        fit = {
            "aliased": lambda: jg.fit(f"{FORMULA} + I(x + z)", data, "cumulative"),
            "separated": lambda: jg.fit(FORMULA, data.assign(y=data.y * (data.g != "c")), "cumulative"),
            "arrays": lambda: jg.fit_arrays(data[["x", "z", "o"]], data.y, "cumulative"),
            "counts": lambda: jg.fit(
                "a + b + c + d ~ x + z + g", data.assign(a=data.w, b=data.y, c=data.c, d=1), "cumulative"
            ),
            "member": lambda: jg.fit_groups(FORMULA, data[(data.g != "a") | (data.w > 1)], "cumulative", by="w")[1],
            "no terms": lambda: jg.fit("y ~ 1", data, "cumulative"),
            "float32": lambda: jg.fit(FORMULA, data, "cumulative", dtype="float32"),
        }[trouble]()
        worked = set()
        for name, tool in TOOLS.items():
            try:
                tool(fit)
            except jg.DataError:
                continue
            worked.add(name)
    assert {"confint", "drop1", "simulate", "residuals quantile"} <= worked
