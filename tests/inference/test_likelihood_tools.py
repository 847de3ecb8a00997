"""Profile intervals, likelihood-ratio and score tests, and selection."""

import itertools

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, special, stats

import jaxglm as jg
from jaxglm.core.objective import Objective
from tests.support import (
    MIXED,
    NEGATIVE_BINOMIAL,
    assert_same_fit,
    gradient,
    over,
    probs_by_name,
    quiet,
    rich_table,
    table,
)

CUT = stats.chi2.ppf(0.95, 1)


@over([family for family in [*MIXED, jg.Poisson(), NEGATIVE_BINOMIAL] if not family.slopes_per_level])
def test_a_profile_limit_is_where_the_likelihood_ratio_rejects(family):
    data = rich_table(family, 120).assign(x=lambda d: 50 * d.x + 1000)
    fit = jg.fit("y ~ x + g", data, family)
    for limit in jg.confint(fit).loc["x"]:
        start = fit.coef.drop("x") + (fit.coef.index.drop("x") == "Intercept") * (fit.coef["x"] - limit) * 1000
        held = jg.fit("y ~ g", data, family, offset=limit * data.x, start=start if family.numeric else None)
        assert 2 * (fit.loglik - held.loglik) == pytest.approx(CUT, abs=1e-5)


@over([jg.Bernoulli(), jg.Cumulative(), jg.Poisson()])
def test_the_profiles_of_many_parameters_need_few_hessians(family, monkeypatch):
    data, X = rich_table(family, 2000), np.random.default_rng(2).normal(size=(2000, 50))
    X[:, 0], X[:, 1] = data.x, data.index < 12  # the second is a rare indicator
    fit, hessians, derivatives = jg.fit_arrays(X, data.y, family), [], Objective.derivatives
    monkeypatch.setattr(Objective, "derivatives", lambda *arguments: hessians.append(1) or derivatives(*arguments))
    limits = jg.confint(fit)
    assert len(hessians) < 20
    for column in range(3):
        for limit in limits.loc[f"x{column}"]:
            held = jg.fit_arrays(np.delete(X, column, axis=1), data.y, family, offset=limit * X[:, column])
            assert 2 * (fit.loglik - held.loglik) == pytest.approx(CUT, abs=1e-5)


def test_profiles_of_thresholds_and_scale_effects():
    data = rich_table(jg.Cumulative(), 150)
    fit = jg.fit("y ~ x", data, "cumulative", scale="~ z")
    for place, limits in enumerate(jg.confint(fit).to_numpy()):
        for limit in limits:

            def loss(rest, place=place, limit=limit):
                return -np.log(
                    probs_by_name(fit, data, np.insert(rest, place, limit))[data.index, data.y].clip(1e-300)
                ).sum()

            rest = fit.coef + fit.cov.iloc[place] / fit.se.iloc[place] ** 2 * (limit - fit.coef.iloc[place])
            assert 2 * (fit.loglik + optimize.minimize(loss, np.delete(rest, place)).fun) == pytest.approx(
                CUT, abs=1e-4
            )


@over([family for family in [jg.Bernoulli(), *MIXED, jg.Poisson()] if not family.slopes_per_level])
def test_under_separation_the_interval_is_one_sided(family):
    data = rich_table(family, 90).assign(d=lambda d: d.index < 6, e=lambda d: d.index >= 86)
    data["y"] *= ~(data.d | data.e)
    with quiet():
        fit = jg.fit("y ~ x + d + e", data, family)
        low, high = jg.confint(fit).loc["d"]
        held = jg.fit("y ~ x + e", data, family, offset=high * data.d)
    assert low == -np.inf
    assert 2 * (fit.loglik - held.loglik) == pytest.approx(CUT, abs=1e-4)
    rest = jg.fit("y ~ x", data[6:86], family)
    np.testing.assert_allclose(jg.confint(fit).loc["x"], jg.confint(rest).loc["x"], 1e-5)


def test_complete_separation_has_one_finite_limit():
    x, y = np.array([1, 2, 3, 4, 6, 7, 9.0]), np.array([0, 0, 0, 1, 1, 1, 1])
    with quiet():
        limits = jg.confint(jg.fit_arrays(x, y, "bernoulli"))
    low = limits.conf_low["x0"]
    best = optimize.minimize_scalar(lambda a: -special.log_expit((2 * y - 1) * (a + low * x)).sum())
    assert 2 * best.fun == pytest.approx(CUT, abs=1e-4)
    assert (limits.conf_high["x0"], limits.conf_low["Intercept"]) == (np.inf, -np.inf)


def test_firth_uses_the_penalised_likelihood():
    data = table(jg.Bernoulli(), 30).assign(y=lambda d: d.y * (d.g != "c"))
    fit = jg.fit("y ~ x + I(g == 'c')", data, "bernoulli", penalty=jg.Firth())
    X = np.column_stack([np.ones(30), data.x, data.g == "c"]).astype(float)

    def loss(coef):
        p = special.expit(X @ coef)
        return -stats.bernoulli.logpmf(data.y, p).sum() - np.linalg.slogdet(X.T * (p * (1 - p)) @ X)[1] / 2

    def ratio(value):
        return 2 * (optimize.minimize(lambda rest: loss(np.r_[rest, value]), [0, 0]).fun - loss(fit.coef))

    np.testing.assert_allclose([ratio(limit) for limit in jg.confint(fit).iloc[-1]], CUT, atol=1e-4)
    assert jg.drop1(fit).statistic.iloc[-1] == pytest.approx(ratio(0), abs=1e-6)


@pytest.mark.parametrize(
    ("right", "options", "rows"),
    [
        ("x * g + z", {}, {"z": "x * g", "x:g": "x + g + z"}),
        (
            "x + I((z + 3000)**2) + I(z + 3000)",
            {},
            {"x": "I(z**2) + z", "I((z + 3000) ** 2)": "x + z", "I(z + 3000)": "x + I((z + 3000)**2)"},
        ),
        ("x + z + I(x + z)", {}, {"x": "x + z", "z": "x + z", "I(x + z)": "x + z"}),
        ("x + I(y * (g == 'c') == 3)", {}, {"x": "I(y * (g == 'c') == 3)", "I(y * (g == 'c') == 3)": "x"}),
        ("x + g", {"nonparallel": True}, {"x": "g", "g": "x"}),
    ],
)
def test_drop1_equals_refitting(right, options, rows):
    data = rich_table(jg.Cumulative())
    with quiet():
        fit = jg.fit(f"y ~ {right}", data, "continuation_ratio", **options)
        smaller = [jg.fit(f"y ~ {rest}", data, "continuation_ratio", **options) for rest in rows.values()]
    found = jg.drop1(fit)
    assert list(found.index) == list(rows)
    want = [[2 * (fit.loglik - one.loglik), fit.n_params - one.n_params, one.aic] for one in smaller]
    np.testing.assert_allclose(found[["statistic", "df", "aic"]], want, atol=1e-5)


def test_drop1_tests_the_scale_too():
    data = rich_table(jg.Cumulative())
    fit, plain = jg.fit("y ~ x", data, "cumulative", scale="~ g"), jg.fit("y ~ x", data, "cumulative")
    np.testing.assert_allclose(
        jg.drop1(fit).loc["scale: g"].iloc[:3].astype(float), jg.anova(plain, fit).iloc[1, :3].astype(float)
    )


def test_the_customary_comparison_with_a_categorical_model():
    ordinal, nominal = (
        jg.fit("ideology ~ party", jg.datasets.ideology(), family, weights="count")
        for family in ("cumulative", "categorical")
    )
    row = jg.anova(ordinal, nominal).iloc[1]
    assert (round(row.statistic, 2), row.df, round(row.p_value, 2)) == (3.69, 3, 0.30)
    assert "approximate" in row.note


def test_anova_knows_nesting_by_span_and_not_by_name():
    data = rich_table(jg.Cumulative())

    def fit(right, rows=data, family="cumulative", **options):
        return jg.fit(f"y ~ {right}", rows, family, **options)

    chain = [
        fit("I(x + z)", offset=data.z, thresholds="equidistant"),
        fit("x + z", thresholds="symmetric"),
        fit("x + bs(z, 4)"),
        fit("x + bs(z, 4)", nonparallel={"x": [0, 1, 3]}),
        fit("x + bs(z, 4)", nonparallel=["x"], scale="~ g"),
    ]
    assert jg.anova(*chain).df.tolist()[1:] == [1, 4, 1, 3]
    for small, large, message in [
        (fit("x"), fit("z + g"), "not nested"),
        (fit("x", offset="o"), fit("x + g"), "not nested"),
        (fit("x", scale="~ z"), fit("x + z + g"), "not nested"),
        (fit("x", nonparallel=True), fit("x + z + g"), "not nested"),
        (fit("x", family=jg.Cumulative("probit")), fit("x + z"), "not nested"),
        (fit("x + z"), fit("x"), "in order"),
        (fit("x"), fit("x + z", data[1:]), "same rows"),
        (fit("x", data[:-1]), fit("x + z", data[1:]), "same rows"),
        (fit("x"), fit("x + z", levels=[3, 2, 1, 0]), "same response"),
    ]:
        with pytest.raises(jg.DataError, match=message):
            jg.anova(small, large)


def test_the_score_test_follows_its_definition_on_the_complete_rows():
    data = rich_table(jg.Cumulative())
    gaps = data.assign(g=data.g.where(data.index >= 7))
    with pytest.warns(jg.FitWarning, match="7 of the fitted rows"):
        found = jg.score_test(jg.fit("y ~ x", gaps, "cumulative"), "g")
    data = data[7:].reset_index(drop=True)
    null, large = jg.fit("y ~ x", data, "cumulative"), jg.fit("y ~ x + g", data, "cumulative")
    at = null.coef.reindex(large.coef.index, fill_value=0)

    def score(coef):
        return gradient(lambda c: np.log(probs_by_name(large, data, c)[data.index, data.y]).sum(), coef, 1e-4)

    want = score(at) @ np.linalg.solve(-gradient(score, at, 1e-4), score(at))
    np.testing.assert_allclose([found.statistic.item(), jg.score_test(null, "g").statistic.item()], want, 1e-5)
    assert found.df.item() == 2


def test_gaussian_wald_and_score_tests_are_the_f_test():
    data = rich_table(jg.Gaussian(), 40)
    want = smf.ols("y ~ x + g", data).fit().compare_f_test(smf.ols("y ~ x", data).fit())[1]
    assert jg.wald_test(jg.fit("y ~ x + g", data, "gaussian"), "g").p_value.item() == pytest.approx(want)
    assert jg.score_test(jg.fit("y ~ x", data, "gaussian"), "g").p_value.item() == pytest.approx(want)


@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize(
    ("direction", "start", "scope"),
    [("backward", "x * g + z * o", None), ("forward", "x * g + z * o", None), ("both", "o", "~ x * g + z * o")],
)
def test_step_ends_where_no_move_helps(direction, start, scope, criterion):
    data = rich_table(jg.Bernoulli(), 900)
    chosen = jg.step(jg.fit(f"y ~ {start}", data, "bernoulli", weights="w"), direction, scope, criterion)
    assert_same_fit(chosen, jg.fit(chosen.formula, data, "bernoulli", weights="w"))
    assert chosen.path[criterion].iloc[-1] == pytest.approx(getattr(chosen, criterion))
    assert chosen.path[criterion].is_monotonic_decreasing
    terms = {frozenset(term.split(":")) for term in chosen.terms}

    def has_margins(terms):
        return all(frozenset([one]) in terms for term in terms for one in term)

    assert has_margins(terms)
    for term in map(frozenset, [*"xgzo", "xg", "zo"]):
        if has_margins(terms ^ {term}) and direction != ("forward" if term in terms else "backward"):
            other = jg.fit(f"y ~ {' + '.join(map(':'.join, terms ^ {term}))}", data, "bernoulli", weights="w")
            assert getattr(other, criterion) > getattr(chosen, criterion)


def test_step_keeps_one_set_of_rows_and_forgets_what_it_drops():
    data = rich_table(jg.Cumulative()).assign(**{"the noise": lambda d: d.o.where(d.index > 19), "my x": lambda d: d.x})
    power = 2  # noqa: F841
    chosen = jg.step(
        jg.fit("y ~ `my x` + {z**power} + `the noise`", data, "cumulative", nonparallel="the noise"), criterion="bic"
    )
    assert (chosen.terms, chosen.nobs, chosen.n_dropped) == (["my x", "z ** power"], 480, 20)
    assert chosen.predict(data[["my x", "z"]]).notna().all(axis=None)
    assert "o" in jg.step(jg.fit("y ~ x + o", data, "cumulative"), criterion="bic", keep="o").terms
    X = data[["o", "x"]].to_numpy()
    arrays = jg.step(jg.fit_arrays(X, data.y, "cumulative"), criterion="bic")
    np.testing.assert_allclose(arrays.predict(X), jg.fit("y ~ x", data, "cumulative").predict(), atol=1e-8)


def test_a_dot_in_the_scope_leaves_out_the_weights():
    data = rich_table(jg.Cumulative()).assign(w=lambda d: 1 + d.y)[["y", "x", "w"]]
    assert jg.step(jg.fit("y ~ 1", data, "cumulative", weights="w"), "forward", "~ .").terms == ["x"]


def test_the_parallel_tests_on_the_mental_impairment_data():
    fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
    assert jg.parallel_test(fit).loc["omnibus", "statistic"] == pytest.approx(2.349, abs=5e-4)
    assert jg.brant(fit).df.tolist() == [4, 2, 2]


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_brants_statistic_is_chi_squared_under_the_model(link):
    fit = jg.fit("y ~ x + z", data := rich_table(jg.Cumulative()), jg.Cumulative(link))
    statistics = [
        jg.brant(jg.fit("y ~ x + z", data.assign(y=y), jg.Cumulative(link))).statistic
        for _, y in jg.simulate(fit, 120, 0).items()
    ]
    for row, df in zip(np.transpose(statistics), (4, 2, 2), strict=True):
        assert stats.kstest(row, stats.chi2(df).cdf).pvalue > 0.01


def test_a_refit_that_fails_says_why():
    data = rich_table(jg.Cumulative()).assign(y=lambda d: d.y.where((d.g != "c") | (d.y != 1), 0))
    found = jg.parallel_test(jg.fit("y ~ x + g", data, "cumulative"))
    assert found.status.to_dict() == {"omnibus": "crossing", "x": "ok", "g": "crossing"}
    assert found.p_value.isna().tolist() == [True, False, True]
    data["y"] = data.y.where(data.g != "c", data.y.clip(1))
    assert set(jg.brant(jg.fit("y ~ x + g", data, "cumulative")).status) == {"separation at 0|1"}


def test_refits_compile_nothing(compilations):
    fit = jg.fit("y ~ x * g + z + o", rich_table(jg.Cumulative()), "cumulative")
    compilations.clear()
    for tool, _ in itertools.product((jg.confint, jg.drop1, jg.step), range(2)):
        tool(fit)
    assert not compilations
