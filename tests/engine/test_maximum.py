"""A fit finds the highest maximum, whatever the magnitude of the data, and keeps the likelihood that it maximised."""

import subprocess
import sys

import dask.dataframe as dd
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats

import jaxglm as jg

CAUCHIT = jg.Bernoulli("cauchit")


def by_fit(data, family):
    return jg.fit_arrays(data[["x"]], data.y, family, **_per_row(data)).coef.to_numpy()


def by_core(data, family):
    with jax.enable_x64(True):
        return np.asarray(jg.core.fit(data[["x"]].to_numpy(), data.y.to_numpy(), family, **_per_row(data)).params)


def by_dask(data, family):
    table = dd.from_pandas(data, npartitions=2)
    return jg.fit("y ~ x", table, family, **{name: name for name in _per_row(data)}).coef.to_numpy()


def _per_row(data):
    return {name: data[name].to_numpy() for name in ("weights", "offset") if name in data}


every_way = pytest.mark.parametrize("way", [by_fit, by_core, by_dask])


def with_outliers(n, n_outliers, seed):
    """The slope is 2.5, but a few rows hold a code for "unknown" in x and the response that it contradicts."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    y = (2.5 * x + rng.standard_cauchy(n) > 0) * 1
    rows = rng.choice(n, n_outliers, replace=False)
    x[rows], y[rows] = 9999, 0
    return pd.DataFrame({"x": x, "y": y})


def cauchit_maxima(data, slopes):
    """Where scipy's optimiser ends from each of these slopes, best first."""
    signed = (2 * data.y.to_numpy() - 1) * np.stack([np.ones(len(data)), data.x])

    def loss(coef):
        z = coef @ signed
        chance = np.arctan2(1, -z) / np.pi
        return -np.log(chance).mean(), -signed @ (1 / (np.pi * (1 + z**2) * chance)) / len(z)

    found = [optimize.minimize(loss, [0, slope], jac=True, options={"gtol": 1e-9}) for slope in slopes]
    return [one.x for one in sorted(found, key=lambda one: one.fun)]


@every_way
@pytest.mark.parametrize(("n", "n_outliers", "seed"), [(300, 1, 0), (300, 2, 1), (300, 3, 2), (200_000, 200, 0)])
def test_cauchit_passes_over_the_maximum_that_outliers_make(way, n, n_outliers, seed):
    data = with_outliers(n, n_outliers, seed)
    best, *_, worst = cauchit_maxima(data, [-1e-4, 2] if n > 1000 else [-5, -1, -1e-3, 0, 0.1, 1, 5, 20])
    assert best[1] > 1 > 100 * abs(worst[1])
    np.testing.assert_allclose(way(data, CAUCHIT), best, atol=1e-5)


def two_groups(y, **per_row):
    return pd.DataFrame({"x": np.arange(len(y)) % 2.0, "y": y, **per_row})


@every_way
@pytest.mark.parametrize(
    "offset", [[0, 1, 0, 1, 0, -700], [500, 501, 499, 500, 502, 498], [-500, -501, -499, -500, -502, -498]], ids=str
)
def test_poisson_rates_are_events_over_exposure_however_extreme(way, offset):
    data = two_groups([7, 30, 11, 41, 9, 0], offset=np.array(offset, float))
    log_rates = [np.log(group.y.sum()) - special.logsumexp(group.offset) for _, group in data.groupby("x")]
    np.testing.assert_allclose(way(data, "poisson"), [log_rates[0], log_rates[1] - log_rates[0]], rtol=1e-8)


@every_way
@pytest.mark.parametrize("offset", [-1e4, 1e4])
def test_a_row_that_its_offset_settles_changes_nothing(way, offset):
    data = two_groups([0, 0, 1, 1, 0, int(offset > 0)], offset=[0, 0, 0, 0, 0, offset])
    np.testing.assert_allclose(way(data, "bernoulli"), [-np.log(2), np.log(2)], rtol=1e-7)


AMOUNTS = pd.DataFrame({"x": [0.3, 1.1, 1.9, 3.2, 4.0, 5.4], "y": [2.0, 1, 5, 4, 12, 17]})


@every_way
@pytest.mark.parametrize("unit", [1e-14, 1e15])
def test_the_unit_of_a_poisson_response_moves_only_the_intercept(way, unit):
    peer = sm.GLM(AMOUNTS.y, sm.add_constant(AMOUNTS.x), sm.families.Poisson()).fit(tol=1e-12)
    data = AMOUNTS.assign(y=AMOUNTS.y * unit)
    with pytest.warns(jg.FitWarning, match="whole") if unit < 1 and way is not by_core else np.errstate():
        found = way(data, "poisson")
    np.testing.assert_allclose(found - [np.log(unit), 0], peer.params, atol=1e-7)


@every_way
@pytest.mark.parametrize("weight", [1e-12, 1e15])
def test_a_common_weight_changes_no_coefficient(way, weight, recwarn):
    peer = sm.GLM(AMOUNTS.y, sm.add_constant(AMOUNTS.x), sm.families.Poisson()).fit(tol=1e-12)
    np.testing.assert_allclose(way(AMOUNTS.assign(weights=weight), "poisson"), peer.params, atol=1e-7)


def normal_loglik(eta, y):
    return -eta[1] - ((y - eta[0]) * jnp.exp(-eta[1])) ** 2 / 2


@every_way
@pytest.mark.parametrize("spread", [1.0, 1e6])
def test_a_custom_family_reaches_a_mean_of_ten_million(way, spread):
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    data = pd.DataFrame({"x": x, "y": 1e7 + spread * (2 * x + noise)})
    peer = sm.OLS(data.y, sm.add_constant(x)).fit()
    intercept, log_sd, slope = way(data, jg.Custom(normal_loglik, ["mean", "log_sd"]))
    np.testing.assert_allclose(([intercept, slope] - peer.params) / peer.bse, 0, atol=1e-4)
    assert log_sd == pytest.approx(np.log(peer.ssr / 300) / 2, abs=1e-6)


@every_way
@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize("weights", [[1e9, 1, 1, 1e3], [1e9, 1, 1e2, 1], [1, 1e9, 1e9, 1], [1e9, 1, 1, 1]], ids=str)
def test_a_first_step_far_into_a_tail_is_recovered(way, link, weights):
    """The start suits the heavy group, where the other has almost no curvature. The answer is each group's share."""
    data = pd.DataFrame({"x": [0.0, 0, 1, 1], "y": [0, 1, 0, 1], "weights": np.array(weights, float)})
    misses, events = np.reshape(weights, (2, 2)).T
    first, second = np.log(events / misses if link == "logit" else np.log1p(events / misses))
    np.testing.assert_allclose(way(data, jg.Bernoulli(link)), [first, second - first], atol=1e-5)


def test_a_fit_keeps_a_custom_likelihood_as_it_was():
    rng, shape = np.random.default_rng(0), np.array(4.0)
    data = pd.DataFrame({"x": rng.normal(size=300), "z": rng.normal(size=300)})
    data["y"] = rng.gamma(4, np.exp(1 + data.x / 2) / 4)
    family = jg.Custom(lambda eta, y: -shape * (eta[0] + y * jnp.exp(-eta[0])), mean=lambda eta: jnp.exp(eta[0]) * unit)
    unit = 1.0
    fit = jg.fit("y ~ x + z", data, family, cov="sandwich")
    shape[()], unit = 100.0, 1000.0

    def peer(*columns):
        gamma = sm.families.Gamma(sm.families.links.Log())
        return sm.GLM(data.y, sm.add_constant(data[list(columns)]), gamma).fit(method="newton", cov_type="HC0")

    np.testing.assert_allclose(fit.se, peer("x", "z").bse, rtol=1e-6)
    np.testing.assert_allclose(np.ravel(fit.predict(data)), peer("x", "z").fittedvalues, rtol=1e-6)
    # A later call reads the new values.
    assert jg.fit("y ~ x + z", data, family).loglik == pytest.approx(25 * fit.loglik)


def test_a_fit_keeps_a_link_as_it_was():
    data, slope = with_outliers(300, 0, 0), np.array(1.0)
    link = jg.Link(lambda z: jax.nn.log_sigmoid(slope * z), lambda z: jax.nn.log_sigmoid(-slope * z))
    fit = jg.fit("y ~ x", data, jg.Bernoulli(link))
    slope[()] = 2.0
    peer = sm.Logit(data.y, sm.add_constant(data.x)).fit(disp=False)
    np.testing.assert_allclose(fit.se, peer.bse, rtol=1e-6)
    np.testing.assert_allclose(fit.predict(data), peer.predict(), rtol=1e-6)
    assert jg.drop1(fit).p_value.item() == pytest.approx(stats.chi2.sf(peer.llr, 1), rel=1e-5, abs=0)
    np.testing.assert_allclose(jg.fit("y ~ x", data, jg.Bernoulli(link)).coef, peer.params / 2, rtol=1e-6)


FORKING = """
import multiprocessing, jaxglm as jg

def fit():
    return jg.fit_arrays([0, 1, 2, 3], [1, 2, 4, 8], "poisson").status

fit()
with multiprocessing.get_context("fork").Pool(1) as pool:
    try:
        pool.apply_async(fit).get(timeout=60)
    except jg.Error as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere multiprocessing does not fork")
def test_a_forked_child_is_told_to_use_spawn():
    ran = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True, check=True)
    assert "spawn" in ran.stdout
