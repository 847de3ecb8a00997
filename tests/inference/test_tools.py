"""Every tool on every family and model option: it works, or refuses by name."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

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
        (family.numeric and family != jg.Poisson(), {"goodness_of_fit"}),
        (isinstance(family, jg.Tweedie), {"step"}),
        (family.other_predictors, {"hauck_donner"}),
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
    found = {}
    for name, tool in tools.items():
        if name in refusals(family, options):
            with pytest.raises(jg.DataError, match=rf"{name.split()[0]}|profile|Custom"):
                tool(fit)
            continue
        with quiet():
            found[name] = tool(fit)
        lacking = ["aic", "loglik"] if isinstance(family, jg.Tweedie) else ["aic"]
        values = pd.DataFrame(found[name]).drop(columns=lacking, errors="ignore").select_dtypes(["number", "bool"])
        assert values.size, name
        assert np.isfinite(values.to_numpy(float)).all(), name
    if "wald_test" in found:
        assert_wald_tools_follow_the_covariance(fit, found)
    if "anova" in found:
        assert_likelihood_tools_agree(fit, smaller, found)


def assert_wald_tools_follow_the_covariance(fit, found):
    coef, cov = fit.coef.to_numpy(), fit.cov.to_numpy()
    margin = stats.t.ppf(0.975, fit.df_test) * np.sqrt(np.diag(cov))
    np.testing.assert_allclose(found["confint wald"], np.column_stack([coef - margin, coef + margin]), 1e-8)
    weights = np.eye(len(coef))[0] - 2 * np.eye(len(coef))[-1]
    got = found["contrast"].iloc[0]
    assert [got.estimate, got.std_error**2] == pytest.approx([weights @ coef, weights @ cov @ weights])
    of_g = np.array(["g[" in name and not name.startswith("scale") for name in fit.coef.index])
    assert found["wald_test"].df.item() == of_g.sum()
    assert found["wald_test"].statistic.item() == pytest.approx(
        coef[of_g] @ np.linalg.solve(cov[of_g][:, of_g], coef[of_g])
    )
    assert (found["vif"] > 1 - 1e-9).all()


def assert_likelihood_tools_agree(fit, smaller, found):
    statistic = (smaller.deviance - fit.deviance) / fit.dispersion
    for test in (found["anova"].iloc[0], found["drop1"].loc["g"]):
        assert [test.statistic, test.df] == pytest.approx([statistic, fit.n_params - smaller.n_params], abs=1e-5)
    assert found["drop1"].aic["g"] == pytest.approx(smaller.aic, nan_ok=True)
    # With 500 rows the likelihood is nearly quadratic.
    assert (found["confint"].sub(found["confint wald"]).abs().max(axis=1) < fit.se / 2).all()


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


def awkward_fit(trouble):
    """A fit, an ordinary one with the same slope of its first column, and the tools that refuse it."""
    data = rich_table(jg.Cumulative())

    def ordinary(rows=data, formula=FORMULA, **options):
        return jg.fit(formula, rows, "cumulative", **options)

    match trouble:
        case "aliased":
            return ordinary(formula=f"{FORMULA} + I(0 * z)"), ordinary(), {"vif"}
        case "separated":
            refused = {"wald_test", "score_test", "vif", "hauck_donner"}
            return ordinary(data.assign(y=data.y * (data.g != "c"))), ordinary(data[data.g != "c"]), refused
        case "arrays":
            fit = jg.fit_arrays(data[["x", "z", "o"]], data.y, "cumulative")
            return fit, ordinary(formula="y ~ x + z + o"), {"wald_test", "score_test", "step"}
        case "counts":
            counts = {"a": data.w, "b": data.y, "c": data.c, "d": 1}
            cells = pd.concat([data.assign(y=level, n=n) for level, n in enumerate(counts.values())], ignore_index=True)
            return ordinary(data.assign(**counts), "a + b + c + d ~ x + z + g"), ordinary(cells, weights="n"), set()
        case "member":
            rows = data[(data.g != "a") | (data.w > 1)]
            fit = jg.fit_groups(FORMULA, rows, "cumulative", by="w")[1]
            return fit, ordinary(rows[rows.w == 1]), {"wald_test", "score_test", "vif"}
        case _:
            return ordinary(dtype="float32"), ordinary(), set()


def run_every_tool(fit):
    """The results of the tools that work, and the names of those that refuse the fit."""
    found, refused = {}, set()
    for name in TOOLS.keys() - {"penalty_path"}:
        try:
            found[name] = TOOLS[name](fit)
        except jg.DataError:
            refused.add(name)
    return found, refused


@pytest.mark.parametrize("trouble", ["aliased", "separated", "arrays", "counts", "member", "float32"])
def test_an_awkward_fit_gives_the_results_of_its_ordinary_twin(trouble):
    with quiet():
        fit, twin, expected = awkward_fit(trouble)
        found, refused = run_every_tool(fit)
    assert refused == expected
    first, tol = fit.terms[0], 1e-3 if trouble == "float32" else 1e-5
    for name in ("confint", "confint wald"):
        np.testing.assert_allclose(found[name].loc[first], TOOLS[name](twin).loc["x"], tol, err_msg=name)
    assert found["drop1"].statistic[first] == pytest.approx(jg.drop1(twin).statistic["x"], rel=tol)


def test_a_model_without_terms_has_the_intervals_of_binomial_proportions():
    data = rich_table(jg.Cumulative())
    with quiet():
        found, refused = run_every_tool(jg.fit("y ~ 1", data, "cumulative"))
    assert refused == {"wald_test", "brant", "parallel_test", "marginal_effects"}
    assert found["drop1"].empty
    below = np.cumsum(np.bincount(data.y))[:-1, None]
    highest, at_limits = (
        stats.binom.logpmf(below, len(data), p) for p in (below / len(data), stats.logistic.cdf(found["confint"]))
    )
    np.testing.assert_allclose(2 * (highest - at_limits), stats.chi2.ppf(0.95, 1), 1e-5)
