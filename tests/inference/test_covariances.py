import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import jaxglm as jg
from tests.support import MIXED, gradient, over, probs_by_name, quiet, rich_table, textbook_probs


def textbook_covariances(fit, probs_at, data, sampling):
    probs, slopes = probs_at(fit.coef), gradient(probs_at, fit.coef)
    scores = (slopes / probs[..., None])[data.index, data.y] * sampling[:, None]
    totals = pd.DataFrame(scores * data.w.to_numpy()[:, None]).groupby(data.c).sum().to_numpy()

    def loglik(coef):
        return (data.w * sampling) @ np.log(probs_at(coef)[data.index, data.y])

    bread = np.linalg.inv(-gradient(lambda coef: gradient(loglik, coef, 1e-4), fit.coef, 1e-4))
    return {
        "expected": np.linalg.inv(np.einsum("nkp,nkq,nk,n->pq", slopes, slopes, 1 / probs, data.w)),
        "sandwich": bread @ (scores.T * data.w.to_numpy()) @ scores @ bread,
        "cluster": bread @ totals.T @ totals @ bread * len(totals) / (len(totals) - 1),
    }


CHOICES = [
    ("expected", {"cov": "expected"}),
    ("sandwich", {"cov": "sandwich"}),
    ("sandwich", {"sampling_weights": "s"}),
    ("cluster", {"cluster": "c"}),
    ("cluster", {"cluster": "c", "sampling_weights": "s"}),
]


def assert_covariances(data, fit_with, probs_of):
    for kind, options in CHOICES:
        fit = fit_with(weights="w", **options)
        sampling = data.s.to_numpy() if "sampling_weights" in options else np.ones(len(data))
        want = textbook_covariances(fit, lambda coef, fit=fit: probs_of(fit, coef), data, sampling)[kind]
        np.testing.assert_allclose(fit.cov / np.outer(fit.se, fit.se), want / np.outer(fit.se, fit.se), atol=2e-4)
        assert fit.nobs == data.w.sum()
        assert kind in fit.summary()


@over(MIXED)
def test_each_covariance_follows_its_definition(family):
    data = rich_table(family)
    assert_covariances(
        data,
        lambda **options: jg.fit("y ~ x + z", data, family, **options),
        lambda _, coef: textbook_probs(family, coef, data[["x", "z"]]),
    )


@pytest.mark.parametrize("model", [{"scale": "~ g"}, {"nonparallel": ["z"], "thresholds": "equidistant"}], ids=str)
def test_the_same_with_model_options(model):
    data = rich_table(jg.Cumulative())
    assert_covariances(
        data,
        lambda **options: jg.fit("y ~ x + z + g", data, "cumulative", **model, **options),
        lambda fit, coef: probs_by_name(fit, data, coef),
    )


def test_clusters_over_many_tiles_agree_with_statsmodels():
    data = rich_table(jg.Poisson(), 9000).assign(c=lambda d: ("id" + d.c.astype(str)).where(d.index > 4))
    fit = jg.fit("y ~ x", data, "poisson", cluster="c")
    keywords = {"groups": pd.factorize(data.c[5:])[0], "use_correction": False}
    want = smf.poisson("y ~ x", data[5:]).fit(cov_type="cluster", cov_kwds=keywords, disp=0)
    assert fit.n_dropped == 5
    np.testing.assert_allclose(fit.se, want.bse * (40 / 39) ** 0.5, 1e-7)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
@pytest.mark.parametrize("family", [jg.Cumulative(), jg.Gaussian()], ids=str)
def test_the_scale_of_sampling_weights_changes_nothing(family, factor):
    data = rich_table(family).assign(s=lambda d: d.s * (d.index > 9))
    want, got = (jg.fit("y ~ x + g", data, family, sampling_weights=data.s * times) for times in (1, factor))
    np.testing.assert_allclose([*got.coef, *got.se, got.dispersion], [*want.coef, *want.se, want.dispersion], 1e-6)
    assert got.nobs == len(data) - 10
    assert np.isnan(got.aic)


@pytest.mark.parametrize("options", [{"cov": "expected"}, {"cov": "sandwich"}, {"cluster": "c"}], ids=str)
def test_under_separation_they_are_those_of_the_limit(options):
    data = rich_table(jg.Cumulative()).assign(y=lambda d: d.y * (d.g != "c"))
    with quiet():
        got = jg.fit("y ~ x + g", data, "cumulative", **options)
    np.testing.assert_allclose(
        got.se.dropna(), jg.fit("y ~ x + g", data[data.g != "c"], "cumulative", **options).se, 1e-6
    )


def test_one_cluster_is_refused():
    with pytest.raises(jg.DataError, match="two clusters"):
        jg.fit("y ~ x", rich_table(jg.Poisson()).assign(c=1), "poisson", cluster="c")
