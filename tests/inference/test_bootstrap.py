import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxglm as jg
from jaxglm.core import backend
from jaxglm.engine import progress, threads, tiling
from jaxglm.engine.batch import driver
from tests.batches import by_the_kernel, fitted_singly, with_outliers
from tests.support import FIVE, MIXED, over, quiet, table

BINARY = table(jg.Bernoulli()).assign(school=lambda d: d.index // 5)
KINDS = {"pairs": None, "cluster": "school", "stratified": "g", "parametric": None, "bayesian": None}


def refit(formula, data, family, weights, **options):
    """The single fit that a replicate should equal."""
    if isinstance(weights, pd.DataFrame):
        data, weights = pd.concat([data.assign(y=level) for level in weights]), weights.to_numpy().T.ravel()
    with quiet():
        return jg.fit(formula, data, family, weights=np.asarray(weights), **options)


@over(MIXED)
def test_replicates_equal_single_fits(family):
    data = table(family).assign(twice=lambda d: 2 * d.x)
    data.loc[3, "x"] = np.nan
    options = {"reference": 1} if family.slopes_per_level else {"offset": data.z / 5}
    with quiet(), by_the_kernel(60):
        result = jg.bootstrap(jg.fit("y ~ x + twice + g", data, family, weights="w", **options), 60, seed=1)
    assert (result.n_failed, result.samples.shape[0]) == (0, 60)
    for i in (0, 31, 59):
        assert (result.weights(i).sum(), result.weights(i)[3]) == (data.w.drop(3).sum(), 0)
        want = refit("y ~ x + twice + g", data, family, result.weights(i), **options)
        np.testing.assert_allclose(result.samples.iloc[i] / want.se, want.coef / want.se, atol=1e-5)


@pytest.mark.parametrize("weights", [None, "w", "many"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind(kind, weights):
    data = BINARY.assign(many=100 * BINARY.w)
    frequencies = data[weights] if weights else pd.Series(1, data.index)
    fit = jg.fit("y ~ x", data, "bernoulli", weights=weights)
    with by_the_kernel(600):
        result = jg.bootstrap(fit, 600, kind, KINDS[kind], seed=0)
    drawn = result.weights(5)
    want = refit("y ~ x", data, "bernoulli", drawn)
    np.testing.assert_allclose((result.samples.iloc[5] - want.coef) / want.se, 0, atol=1e-5)
    if kind == "cluster":
        copies = (drawn / frequencies).groupby(data.school)
        assert (copies.nunique().max(), copies.first().sum()) == (1, 30)
        scores = np.c_[np.ones(150), data.x] * (frequencies * (data.y - fit.predict())).to_numpy()[:, None]
        influence = pd.DataFrame(scores).groupby(data.school).sum() @ fit.cov.to_numpy()
        np.testing.assert_allclose(result.se, np.sqrt((influence**2).sum()), rtol=0.15)
    else:
        groups = {"stratified": data.g, "parametric": data.index}.get(kind, np.zeros(150))
        totals = drawn.sum(axis=1) if kind == "parametric" else drawn
        np.testing.assert_allclose(totals.groupby(groups).sum(), frequencies.groupby(groups).sum())
        np.testing.assert_allclose(result.se, fit.se, rtol=0.15)
    assert result.confint(method="bca").conf_low.lt(fit.coef).all()


def test_weights_give_the_replicates_of_repeated_rows():
    weighted, repeated = (
        jg.fit("y ~ x", BINARY, "bernoulli", weights="w"),
        jg.fit("y ~ x", BINARY.loc[BINARY.index.repeat(BINARY.w)], "bernoulli"),
    )
    with by_the_kernel(400):
        results = [jg.bootstrap(fit, 200, seed=3) for fit in (weighted, repeated)]
    np.testing.assert_allclose(*(result.confint(method="bca") for result in results), atol=1e-6)


def test_a_table_of_counts():
    data = pd.DataFrame({"dose": [0, 1, 2], "dead": [10**9, 2 * 10**9, 0], "alive": [3 * 10**9, 10**9, 10**8]})
    fit = jg.fit("dead + alive ~ dose", data, "bernoulli")
    with by_the_kernel(20):
        result = jg.bootstrap(fit, 20, seed=0)
    counts = result.weights(4)
    assert (counts.sum(axis=None), counts.dead[2], result.n_failed) == (fit.nobs, 0, 0)
    want = jg.fit("dead + alive ~ dose", counts.assign(dose=data.dose), "bernoulli")
    np.testing.assert_allclose((result.samples.iloc[4] - want.coef) / want.se, 0, atol=1e-5)


@pytest.mark.parametrize("kind", ["pairs", "bayesian"])
def test_a_seed_gives_the_same_replicates_whatever_the_chunks_and_threads(kind, monkeypatch):
    fit = jg.fit("y ~ x", BINARY, "bernoulli")
    want = jg.bootstrap(fit, 300, kind, seed=7).samples
    assert not np.allclose(want, jg.bootstrap(fit, 300, kind).samples)
    monkeypatch.setattr(tiling, "_MOST_ROWS_PER_CALL", 1000)
    monkeypatch.setattr(threads, "_THREAD_NAME", "")
    with by_the_kernel(50):
        np.testing.assert_allclose(jg.bootstrap(fit, 50, kind, seed=7).samples, want[:50], atol=1e-6)


@pytest.mark.parametrize("kind", ["pairs", "cluster", "stratified"])
def test_an_accelerator_draws_the_same_weights_and_keeps_them(kind, monkeypatch):
    def replicates(devices):
        fit = jg.fit("y ~ x", BINARY, "bernoulli", weights="w", sampling_weights=BINARY.z + 2, devices=devices)
        with by_the_kernel(512):
            return jg.bootstrap(fit, 512, kind, KINDS[kind], seed=7)

    def watched(function, device, *constants):
        def call(shared, settings, own, starts):
            assert own.weights.devices() == {device}
            used.add(device)
            return compiled(function, device, *constants)(shared, settings, own, starts)

        return call

    want, used, compiled = replicates("cpu"), set(), driver.compiled
    monkeypatch.setattr(backend, "HOST_PLATFORMS", set())
    monkeypatch.setattr(driver, "compiled", watched)
    found = replicates(jax.devices("cpu"))
    assert used == set(jax.devices("cpu"))
    np.testing.assert_allclose(found.samples, want.samples, atol=1e-6)
    pd.testing.assert_series_equal(found.weights(300), want.weights(300))


def test_replicates_reach_the_highest_maximum_despite_outliers():
    data, family = with_outliers(0), jg.Bernoulli("cauchit")
    with by_the_kernel(40):
        result = jg.bootstrap(jg.fit("y ~ x", data, family), 40, seed=0)
    for i in range(40):
        want = refit("y ~ x", data, family, result.weights(i))
        np.testing.assert_allclose((result.samples.iloc[i] - want.coef) / want.se, 0, atol=1e-5)
    assert result.samples.x.min() > 0.5  # the lower maximum has a slope near zero


@over(FIVE[:3])
def test_intervals_against_scipy(family):
    data = table(family, 100)
    fit = jg.fit("y ~ x", data, family)
    with by_the_kernel(999):
        result = jg.bootstrap(fit, 999, statistic=lambda coef: {"odds": jnp.exp(coef[-1])}, seed=0)
    assert result.estimate["odds"] == pytest.approx(np.exp(fit.coef.iloc[-1]))

    def odds(rows):
        return np.exp(jg.fit("y ~ x", data.iloc[rows], family).coef.iloc[-1])

    replicates = type("Replicates", (), {"bootstrap_distribution": result.samples["odds"].to_numpy()})
    for method, rtol in (("percentile", 1e-12), ("basic", 1e-9), ("bca", 5e-3)):
        want = stats.bootstrap(
            [data.index], odds, n_resamples=0, confidence_level=0.9, method=method, bootstrap_result=replicates
        )
        np.testing.assert_allclose(result.confint(0.9, method).loc["odds"], want.confidence_interval, rtol=rtol)


def test_separated_replicates_are_kept_and_flagged():
    data = BINARY.assign(d=BINARY.index < 4)
    data.loc[:3, "y"] = [1, 1, 1, 0]
    with pytest.warns(jg.FitWarning, match="of 150 replicates are not ok") as caught, fitted_singly() as left:
        result = jg.bootstrap(jg.fit("y ~ x + d", data, "bernoulli"), 150, seed=0)
    assert len(caught) == 1
    assert len(left) <= result.n_failed // 10  # the batch settles common separation
    for i in range(150):
        events, others = result.weights(i)[:3].sum(), result.weights(i)[3]
        status, value = {
            (1, 0): ("separation", np.inf),
            (0, 1): ("separation", -np.inf),
            (0, 0): ("too_few", np.nan),
        }.get((events > 0, others > 0), ("ok", 0))
        assert result.status[i] == status
        np.testing.assert_equal(0 if np.isfinite(result.samples.d[i]) else result.samples.d[i], value)
    assert result.n_failed == (result.status != "ok").sum()
    assert result.se.isna().tolist() == [False, False, True]
    assert result.confint().loc["d", "conf_high"] == np.inf
    assert np.isfinite(result.confint().loc["x"]).all()


def test_rare_dummies_beside_nearly_collinear_columns():
    data = BINARY.assign(year=2000 + (5 * BINARY.x).round(), d=BINARY.index < 2)
    data.loc[:1, "y"] = [0, 1]
    with quiet(), fitted_singly() as left:
        result = jg.bootstrap(jg.fit("y ~ year + I(year**2) + I(year**3) + d", data, "bernoulli"), 40, seed=0)
    assert left == list(np.flatnonzero(result.status != "ok"))
    drawn = [np.count_nonzero(result.weights(i)[:2]) for i in range(40)]
    assert result.status.tolist() == [("too_few", "separation", "ok")[count] for count in drawn]
    assert np.isfinite(result.samples.drop(columns="d")).all(axis=None)


@over(FIVE[1:])
def test_replicates_that_lose_a_level(family):
    data = table(family).assign(y=lambda d: d.y.replace(2, 3))
    data.loc[[0, 1], ["x", "y"]] = [[-0.1, 2], [0.1, 2]]
    with quiet(), fitted_singly() as left:
        result = jg.bootstrap(jg.fit("y ~ x", data, family), 60, seed=0)
    lost = [i for i in range(60) if result.weights(i)[:2].sum() == 0]
    assert list(result.status.index[result.status == "too_few"]) == lost
    assert len(set(left) - set(lost)) <= driver.FEW_MEMBERS  # too few for a second round
    sample = result.samples.iloc[lost[0]]
    if family.needs_every_level:
        assert sample.isna().all()
    else:
        want = refit("y ~ x", data, family, result.weights(lost[0])).coef.reindex(sample.index)
        np.testing.assert_allclose(sample, want, atol=1e-6)
    assert np.isinf(result.confint().iloc[1]).all()


def test_a_separated_fit_can_be_resampled():
    data = BINARY.assign(d=(BINARY.index < 60) & (BINARY.y == 1))
    with quiet():
        result = jg.bootstrap(jg.fit("y ~ x + d", data, "bernoulli"), 12, seed=0)
    assert (set(result.status), set(result.samples.d)) == ({"separation"}, {np.inf})
    assert np.isfinite(result.se["x"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n=0"),
        ({"kind": "clusters"}, "Did you mean 'cluster'"),
        ({"kind": "cluster"}, "by goes with"),
        ({"by": "g"}, "by goes with"),
        ({"kind": "cluster", "by": BINARY.g.where(BINARY.index > 0)}, "missing in 1 of the fitted rows"),
        ({"seed": -1}, "seed=-1"),
        ({"statistic": lambda coef: coef["x"]}, "JAX function of an array of 2"),
        ({"statistic": lambda coef: coef[2]}, "JAX function of an array of 2"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(jg.DataError, match=message):
        jg.bootstrap(jg.fit("y ~ x", BINARY, "bernoulli"), **({"n": 10} | options))


def test_fractional_weights_are_not_drawn_as_units():
    with quiet(), pytest.raises(jg.DataError, match="fractional"):
        jg.bootstrap(jg.fit("y ~ x", BINARY, "bernoulli", weights=BINARY.w / 2), 10)


def test_the_progress_bar(monkeypatch, capsys):
    fit = jg.fit("y ~ x", BINARY, "bernoulli")
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    jg.bootstrap(fit, 20, progress=False)
    assert capsys.readouterr().err == ""
    jg.bootstrap(fit, 20)
    assert "replicates" in capsys.readouterr().err
