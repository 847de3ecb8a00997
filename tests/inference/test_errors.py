"""The units of a sandwich, the degrees of freedom of tests, and the cases in which there is no test."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import jaxglm as jg
from tests.support import MIXED, over, quiet, rich_table


def litters(n=60, seed=0):
    """Overdispersed counts, with frequency weights w and the groups g."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    s = rng.binomial(30, stats.logistic.cdf(x / 2 + rng.normal(size=n)))
    return pd.DataFrame({"x": x, "s": s, "f": 30 - s, "w": rng.integers(1, 4, n), "g": np.arange(n) % 10})


def everywhere(formula, data, family, path, **options):
    """The fit in memory, on Dask, and loaded from a file."""
    fit = jg.fit(formula, data, family, **options)
    fit.save(path / "fit.json")
    return [fit, jg.fit(formula, dd.from_pandas(data, npartitions=3), family, **options), jg.load(path / "fit.json")]


def test_a_row_of_counts_is_one_unit_of_a_sandwich(tmp_path):
    data = pd.DataFrame({"x": [0, 0, 0, 1, 1, 1], "s": [5, 20, 35, 15, 30, 45]}).eval("f = 50 - s")
    for options in ({"cov": "sandwich"}, {"sampling_weights": "one"}):
        for fit in everywhere("s + f ~ x", data.assign(one=7.0), "bernoulli", tmp_path, **options):
            assert fit.se.tolist() == pytest.approx([0.589256, 0.833333], rel=1e-5)  # R's sandwich


def test_a_frequency_weight_repeats_a_row_of_counts(tmp_path):
    data = litters()
    want = jg.fit("s + f ~ x", data.loc[data.index.repeat(data.w)], "bernoulli", cov="sandwich")
    for fit in everywhere("s + f ~ x", data, "bernoulli", tmp_path, cov="sandwich", weights="w"):
        assert fit.se.tolist() == pytest.approx(want.se.tolist(), rel=1e-5)
        assert fit.summary().splitlines()[-1] == want.summary().splitlines()[-1]
    tests = [
        jg.goodness_of_fit(jg.fit("s + f ~ x", rows, "bernoulli", weights=weights)).iloc[:, :2]
        for rows, weights in ((data, "w"), (data.loc[data.index.repeat(data.w)], None))
    ]
    np.testing.assert_allclose(*tests, rtol=1e-6)


@pytest.mark.parametrize("weights", [None, "w"])
def test_batches_take_the_same_units(weights):
    data, options = litters(600), {"cov": "sandwich", "weights": weights}
    fits = jg.fit_groups("s + f ~ x", data, "bernoulli", by="g", **options)
    want = jg.fit("s + f ~ x", data[data.g == 3], "bernoulli", **options)
    assert fits.se.loc[3].tolist() == pytest.approx(want.se.tolist(), rel=1e-3)
    candidates = np.random.default_rng(1).normal(size=(600, 10))
    found = jg.scan(jg.fit("s + f ~ x", data, "bernoulli", **options), candidates)
    want = jg.fit("s + f ~ x + v", data.assign(v=candidates[:, 2]), "bernoulli", **options)
    assert found.std_error.iloc[2] == pytest.approx(want.se["v"], rel=1e-3)


@pytest.mark.parametrize("kind", [None, "stratified", "bayesian"])
@pytest.mark.parametrize(
    "options", [{"cov": "sandwich"}, {"cov": "sandwich", "weights": "w"}, {"cluster": "c"}], ids=str
)
def test_the_bootstrap_draws_the_units_of_the_sandwich(options, kind):
    data = litters(200).assign(arm=lambda d: d.index % 2, c=lambda d: d.index)
    fit = jg.fit("s + f ~ x", data, "bernoulli", **options)
    found = jg.bootstrap(fit, 600, kind, "arm" if kind == "stratified" else None, seed=0)
    assert found.se.tolist() == pytest.approx(fit.se.tolist(), rel=0.12)
    np.testing.assert_allclose(found.confint(method="bca"), fit.tidy().iloc[:, -2:], atol=fit.se.max() / 2)


def test_strata_must_hold_whole_clusters():
    fit = jg.fit("s + f ~ x", litters(), "bernoulli", cluster="g")
    with pytest.raises(jg.DataError, match="varies within a cluster"):
        jg.bootstrap(fit, 10, "stratified", "w")
    with pytest.raises(jg.DataError, match="single cluster"):
        jg.bootstrap(fit, 10, "stratified", "g")


@over([*MIXED, jg.Gaussian(), jg.Poisson()])
def test_clustered_tests_use_t_and_f(family):
    data = rich_table(family).eval("c = c % 8")
    fit = jg.fit("y ~ x + z", data, family, cluster="c")
    table, name = fit.tidy(), fit.coef.index[-1]
    assert fit.df_test == 7
    np.testing.assert_allclose(table.p_value, 2 * stats.t.sf(table.statistic.abs(), 7))
    np.testing.assert_allclose(table.conf_high, table.estimate + stats.t.ppf(0.975, 7) * table.std_error)
    assert jg.contrast(fit, {name: 1}).p_value.item() == pytest.approx(table.p_value[name])
    for test in (jg.wald_test(fit, "z").iloc[0], jg.score_test(fit, "o").iloc[0]):
        assert test.p_value == pytest.approx(stats.f.sf(test.statistic / test.df, test.df, 7))
    found = jg.scan(jg.fit("y ~ x", data, family, cluster="c"), data[["z"]])
    assert found.p_value.item() == pytest.approx(jg.wald_test(fit, "z").p_value.item(), rel=1e-4)


def test_clustered_batches_hold_their_level(tmp_path):
    rng = np.random.default_rng(0)
    clusters = np.arange(60) % 6
    X = rng.normal(size=(2000, 60, 1))
    fits = jg.fit_stacked(
        X, rng.normal(size=(2000, 6))[:, clusters] + rng.normal(size=(2000, 60)), "gaussian", cluster=clusters
    )
    assert 0.035 < (fits.tidy().xs("x0", level="term").p_value < 0.05).mean() < 0.07  # z gives 0.12
    fits.save(tmp_path / "fits.json")
    assert fits[5].df_test == jg.load(tmp_path / "fits.json")[5].df_test == 5


@over([jg.Bernoulli(), jg.Cumulative(), jg.Gaussian(), jg.Poisson()])
def test_what_rests_on_one_cluster_has_no_error(family, tmp_path):
    data = rich_table(family).eval("c = c % 8").assign(first=lambda d: 1 * (d.c == 0), half=lambda d: d.c % 2)
    for fit in everywhere("y ~ x + first", data, family, tmp_path, cluster="c"):
        with pytest.warns(jg.FitWarning, match="'first'.*single cluster"):
            assert fit.tidy().p_value.isna().tolist() == list(fit.coef.index == "first")
        with pytest.warns(jg.FitWarning, match="single cluster"):
            assert jg.wald_test(fit, "first = x").p_value.isna().all()
        with quiet():
            assert "single cluster" in fit.summary()
    with quiet():
        assert np.isnan(jg.fit("y ~ half", data, family, cluster="half").se["half"])
        assert jg.fit("y ~ x + C(c)", data, family, cluster="c").se.dropna().index[-1] == "x"


def test_too_many_constraints_have_no_test():
    fit = jg.fit("y ~ x + z + o", rich_table(jg.Poisson()).eval("c = c % 3"), "poisson", cluster="c")
    assert fit.se.notna().all()
    with pytest.warns(jg.FitWarning, match="3 clusters can test 2"):
        assert jg.wald_test(fit, "x = 0, z = 0, o = 0").p_value.isna().all()


def test_a_saturated_table_has_no_sandwich():
    with pytest.warns(jg.FitWarning, match="single row"):
        assert jg.fit("s + f ~ x", litters(2), "bernoulli", cov="sandwich").se.isna().all()


def test_a_batch_marks_its_degenerate_members(tmp_path):
    data = rich_table(jg.Gaussian(), 1200).assign(member=lambda d: d.index % 12, c=lambda d: d.index // 12 % 10)
    data["treated"] = 1 * (data.c < np.where(data.member == 4, 1, 5))
    with pytest.warns(jg.FitWarning, match="In 1 of 12 groups some standard errors are NaN"):
        fits = jg.fit_groups("y ~ x + treated", data, "gaussian", by="member", cluster="c")
    assert fits.se.isna().stack().loc[lambda lacks: lacks].index.tolist() == [(4, "treated")]
    fits.save(tmp_path / "fits.json")
    with quiet():
        np.testing.assert_allclose(jg.load(tmp_path / "fits.json")[4].se, fits.se.loc[4])


def test_sampling_weights_print_no_deviance():
    text = jg.fit("y ~ x", rich_table(jg.Poisson()), "poisson", sampling_weights="s").summary()
    assert "deviance" not in text
    assert "Log-likelihood" not in text


@pytest.mark.parametrize("family", ["poisson", "bernoulli"])
def test_overdispersion_is_shown_and_tested_by_row(family, tmp_path):
    data, formula = litters(), "s ~ g" if family == "poisson" else "s + f ~ g"
    peer = smf.glm(formula, data, family=sm.families.Poisson() if family == "poisson" else sm.families.Binomial()).fit()
    fits = everywhere(formula, data, family, tmp_path)
    for fit in fits:
        assert f"Pearson's dispersion: {peer.pearson_chi2 / 58:.2f} on 58 " in fit.summary()
        assert "OVERDISPERSION" in fit.summary()
    tests = jg.goodness_of_fit(fits[0])
    assert [*tests.statistic, *tests.df] == pytest.approx([peer.pearson_chi2, peer.deviance, 58, 58])


def test_the_dispersion_of_several_levels_is_that_of_the_test_of_fit():
    counts = np.random.default_rng(0).multinomial(40, [0.3, 0.3, 0.4], 30)
    fit = jg.fit("a + b + c ~ x", pd.DataFrame(counts, columns=list("abc")).assign(x=np.arange(30) % 3), "cumulative")
    test = jg.goodness_of_fit(fit).loc["pearson"]
    assert f"dispersion: {test.statistic / 57:.2f} on 57 " in fit.summary()
    assert "OVERDISPERSION" not in fit.summary()


def test_gaussian_tests_are_the_f_test():
    data, formulas = rich_table(jg.Gaussian(), 20), ["y ~ x", "y ~ x + z", "y ~ x + z + g"]
    fits, peers = [jg.fit(f, data, "gaussian") for f in formulas], [smf.ols(f, data).fit() for f in formulas]
    assert jg.anova(*fits).p_value.iloc[2] == pytest.approx(peers[2].compare_f_test(peers[1])[1])
    assert jg.anova(*fits).p_value.iloc[1] == pytest.approx(
        stats.f.sf((peers[0].ssr - peers[1].ssr) / peers[2].scale, 1, 15)
    )
    assert jg.drop1(fits[2]).p_value["g"] == pytest.approx(peers[2].compare_f_test(peers[1])[1])
    for test in (None, "wald", "lr", "score"):
        assert jg.scan(fits[0], data[["z"]], test).p_value.item() == pytest.approx(peers[1].pvalues["z"])


def test_the_default_scan_holds_its_level_for_rare_variants():
    rng = np.random.default_rng(0)
    null = jg.fit("y ~ x", {"y": np.arange(2000) < 20, "x": rng.normal(size=2000)}, "bernoulli")
    carriers = np.isin(np.arange(2000), [0, 1, 500, 501, 502])[:, None].astype(np.int8)
    exact = stats.fisher_exact([[2, 3], [18, 1977]]).pvalue
    assert exact / 5 < jg.scan(null, carriers).p_value.item() < exact * 5
    assert jg.scan(null, carriers, "wald").p_value.item() < exact / 50


@pytest.mark.parametrize("options", [{"cov": "sandwich"}, {"cluster": "c"}], ids=str)
def test_a_robust_scan_tests_only_candidates_on_enough_units(options):
    data, rng = rich_table(jg.Gaussian()), np.random.default_rng(5)
    candidates = np.hstack([np.eye(500)[:, :20], rng.binomial(2, 0.3, (500, 1000))])
    with pytest.warns(jg.FitWarning, match="20 too_few"):
        found = jg.scan(jg.fit("y ~ x", data, "gaussian", **options), candidates)
    assert found.p_value.isna().tolist() == [True] * 20 + [False] * 1000
    assert 0.03 < (found.p_value[20:] < 0.05).mean() < 0.075


def test_a_score_scan_takes_a_candidate_that_aliases_a_covariate():
    data = rich_table(jg.Bernoulli()).assign(site=lambda d: d.c % 2, v=lambda d: d.o.where(d.site == 0))
    found = jg.scan(jg.fit("y ~ site + x", data, "bernoulli"), data[["v"]], "score")
    want = jg.score_test(jg.fit("y ~ x", data.dropna(), "bernoulli"), "v")
    assert found.p_value.item() == pytest.approx(want.p_value.item(), rel=1e-5)


def test_a_statistic_is_read_when_it_is_passed():
    fit, place = jg.fit("s + f ~ x", litters(), "bernoulli"), [1]
    found = jg.bootstrap(fit, 50, seed=0, statistic=lambda coef: coef[place[0]])
    place[0] = 0
    assert found.estimate.item() == fit.coef["x"]
    np.testing.assert_allclose(found.confint(method="bca"), jg.bootstrap(fit, 50, seed=0).confint(method="bca")[1:])
