"""The gamma family of the architecture page, which is written outside the package, is right in every way of fitting."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import jaxglm as jg
from jaxglm.engine.batch import driver
from tests.manual import EXAMPLE, ROOT

N_GROUPS = driver.FEW_MEMBERS + 2


@pytest.fixture(scope="module")
def gamma():
    """The page's own code is run, so that it cannot drift from what is tested."""
    scope = {"__name__": __name__}
    exec(EXAMPLE.search((ROOT / "docs/architecture.md").read_text("utf-8"))["code"], scope)
    return scope["Gamma"]()


def amounts(n=200):
    rng = np.random.default_rng(0)
    x, z, offset = rng.normal(size=(3, n))
    y = rng.gamma(3, np.exp(1 + 0.5 * x - 0.3 * z + offset / 4) / 3)
    return pd.DataFrame({"x": x, "z": z, "y": y, "o": offset / 4, "g": np.arange(n) % N_GROUPS})


def peer_of(data, cov="observed"):
    """The fit of statsmodels, and its standard errors. Its Newton method gives the observed information."""
    model = smf.glm("y ~ x + z", data, family=sm.families.Gamma(sm.families.links.Log()), offset=data.o)
    peer = model.fit(tol=1e-13)
    if cov == "sandwich":
        return peer, model.fit(peer.params, method="newton", cov_type="HC0").bse
    information = -model.hessian(peer.params.to_numpy(), scale=peer.scale, observed=cov == "observed")
    return peer, np.sqrt(np.diag(np.linalg.inv(information)))


@pytest.mark.parametrize(
    ("cov", "unit"), [("observed", 1), ("observed", 1e-9), ("observed", 1e9), ("expected", 1), ("sandwich", 1)]
)
def test_a_single_fit(gamma, cov, unit):
    data = amounts()
    fit = jg.fit("y ~ x + z", data.assign(y=unit * data.y), gamma, offset="o", cov=cov)
    peer, errors = peer_of(data, cov)
    assert fit.status == "ok"
    np.testing.assert_allclose([fit.coef - [np.log(unit), 0, 0], fit.se], [peer.params, errors], rtol=1e-6)
    np.testing.assert_allclose([fit.dispersion, fit.deviance], [peer.scale, peer.deviance], rtol=1e-6)
    np.testing.assert_allclose(fit.predict(), unit * peer.fittedvalues, rtol=1e-6)


def test_a_batch(gamma, monkeypatch):
    data, answered, solve = amounts(60 * N_GROUPS), [], driver.Batch.solve

    def watched(*arguments, **keywords):
        for numbers, fits in solve(*arguments, **keywords):
            answered.extend(numbers)
            yield numbers, fits

    monkeypatch.setattr(driver.Batch, "solve", watched)
    fits = jg.fit_groups("y ~ x + z", data, gamma, by="g", offset="o", progress=False)
    assert len(answered) == N_GROUPS  # by the kernel, and not by single fits
    for key, group in data.groupby("g"):
        peer, errors = peer_of(group)
        np.testing.assert_allclose((fits.coef.loc[key] - peer.params) / errors, 0, atol=1e-5)
        np.testing.assert_allclose(fits.se.loc[key], errors, rtol=1e-4)
        np.testing.assert_allclose([fits[key].dispersion, fits[key].deviance], [peer.scale, peer.deviance], rtol=1e-6)


@pytest.mark.usefixtures("x64")
def test_the_core(gamma):
    data = amounts()
    X, y, offset = data[["x", "z"]].to_numpy(), data.y.to_numpy(), data.o.to_numpy()
    found, (peer, errors) = jg.core.fit(X, y, gamma, offset=offset), peer_of(data)
    np.testing.assert_allclose([found.params, np.diag(found.cov) ** 0.5], [peer.params, errors], rtol=1e-6)
    dispersion = found.cov @ -jg.core.hessian(found.params, X, y, gamma, offset=offset)
    np.testing.assert_allclose(dispersion, peer.scale * np.eye(3), atol=1e-6)
    assert -2 * jg.core.loglik(found.params, X, y, gamma, offset=offset) == pytest.approx(peer.deviance)


@pytest.mark.usefixtures("x64")
def test_draws_in_jax_have_the_gamma_distribution(gamma):
    drawn = jg.core.sample(jax.random.key(0), [1.0, 0.5], np.ones((2000, 1)), gamma, dispersion=0.25)
    assert stats.kstest(drawn, stats.gamma(4, scale=np.exp(1.5) / 4).cdf).pvalue > 0.01


def test_simulated_responses_have_the_fitted_distribution(gamma):
    fit = jg.fit("y ~ x + z", amounts(), gamma, offset="o")
    ratios = jg.simulate(fit, 10, seed=0).to_numpy() / fit.predict().to_numpy()[:, None]
    assert stats.kstest(ratios.ravel(), stats.gamma(1 / fit.dispersion, scale=fit.dispersion).cdf).pvalue > 0.01
