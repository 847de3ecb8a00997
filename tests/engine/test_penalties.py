import numpy as np
import pandas as pd
import pytest

import jaxglm as jg
from jaxglm.engine import working_set
from tests.support import MIXED, gradient, over, probs_by_name, rich_table, table, textbook_probs


def columns(data):
    return np.column_stack([data.x, data.z, data.g == "b"]).astype(float)


@over([jg.Bernoulli(), *MIXED])
def test_firth_maximises_the_jeffreys_posterior_under_separation(family):
    data = table(family, 40)
    X, y = columns(data), np.where(data.g == "b", 0, data.y)
    fit = jg.fit_arrays(X, y, family, penalty=jg.Firth())

    def posterior(coef):
        probs, slopes = textbook_probs(family, coef, X), gradient(lambda c: textbook_probs(family, c, X), coef, 1e-4)
        information = np.einsum("nkp,nkq,nk->pq", slopes, slopes, 1 / probs)
        return np.log(probs[np.arange(40), y]).sum() + np.linalg.slogdet(information)[1] / 2

    assert fit.status == "ok"
    np.testing.assert_allclose(gradient(posterior, fit.coef, 1e-4) * fit.se, 0, atol=1e-5)
    assert fit.loglik == pytest.approx(np.log(textbook_probs(family, fit.coef, X)[np.arange(40), y]).sum())


def test_firth_adds_a_half_to_each_cell_of_a_saturated_table():
    cells = pd.DataFrame({"g": list("abcd"), "yes": [0, 1, 7, 1e6], "no": [1, 0, 2, 0]})
    fit = jg.fit("yes + no ~ 0 + g", cells, "bernoulli", penalty=jg.Firth())
    np.testing.assert_allclose(fit.coef, np.log((cells.yes + 0.5) / (cells.no + 0.5)), atol=1e-6)
    counts = jg.fit("yes ~ 0 + g", cells, "poisson", penalty=jg.Firth())
    np.testing.assert_allclose(counts.coef, np.log(cells.yes + 0.5), atol=1e-6)


def assert_optimal(fit, slope, n_intercepts, atol=1e-7):
    """`slope` is the gradient of the mean log-likelihood."""
    coef, (alpha, ratio) = fit.coef.to_numpy(), (fit.penalty.alpha, fit.penalty.l1_ratio)
    alpha = alpha * (np.arange(len(coef)) >= n_intercepts)
    pull = slope - alpha * (1 - ratio) * coef
    np.testing.assert_allclose(pull[coef != 0], (alpha * ratio * np.sign(coef))[coef != 0], atol=atol)
    assert (np.abs(pull) <= alpha * ratio + atol).all()


@over(MIXED)
@pytest.mark.parametrize("ratio", [0, 0.4, 1])
def test_the_elastic_net_meets_its_optimality_conditions(family, ratio):
    data = table(family)
    X = np.column_stack([columns(data) * [10, 0.1, 1], data.x + 1e-3 * data.z, data.x, np.ones(len(data))])
    fit = jg.fit_arrays(X, data.y, family, penalty=jg.ElasticNet(0.02, ratio), weights=data.w)

    def loglik(coef):
        return np.average(np.log(textbook_probs(family, coef, X)[data.index, data.y]), weights=data.w)

    assert_optimal(fit, gradient(loglik, fit.coef, 1e-6), len(fit.levels) - 1)
    assert (fit.coef.iloc[:-2] == 0).any() == (ratio > 0)


def test_the_elastic_net_shrinks_tied_coefficients_as_they_are_reported():
    data, scores = rich_table(jg.Cumulative()), np.array([0, 1, 3])
    options = {"nonparallel": {"x": scores, "g": None}, "scale": "~ z", "penalty": jg.ElasticNet(0.01, 0.9)}
    fit = jg.fit("y ~ x + z + g", data, "cumulative", **options)
    slope = gradient(lambda c: np.log(probs_by_name(fit, data, c, scores)[data.index, data.y]).mean(), fit.coef)
    assert_optimal(fit, slope, 3)
    assert 0 < (fit.coef == 0).sum() < 8


@pytest.mark.parametrize(("n", "p", "alpha"), [(40, 150, 0.1), (40, 150, 1e-3), (40_000, 12, 0.01)])
@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_the_lasso_on_wide_and_long_tables(family, n, p, alpha):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    y = X[:, :3] @ [2, -1, 1] + rng.normal(size=n)
    y = y if family == "gaussian" else 1.0 * (y > 0)
    fit = jg.fit_arrays(X, y, family, penalty=jg.ElasticNet(alpha, 1))
    assert_optimal(fit, np.column_stack([np.ones(n), X]).T @ (y - fit.predict()) / n, 1)
    assert 1 < np.count_nonzero(fit.coef) <= min(n, p)


def test_an_elastic_net_prints_no_test():
    fit = jg.fit("y ~ x + z", table(jg.Bernoulli()), "bernoulli", penalty=jg.ElasticNet(0.1))
    assert fit.tidy().drop(columns="estimate").isna().all(axis=None)
    assert np.isnan([fit.aic, *fit.cov.to_numpy().ravel()]).all()
    assert "Std. error" not in fit.summary()
    assert "elastic net" in fit.summary()


@pytest.mark.parametrize("arguments", [(-1,), (np.inf,), ([0.1, 0.2],), (1, 2)])
def test_a_bad_elastic_net_is_refused(arguments):
    with pytest.raises(jg.DataError, match=r"alpha|l1_ratio"):
        jg.ElasticNet(*arguments)


@over([jg.Cumulative(), jg.Gaussian()])
def test_the_path_holds_the_single_fits_and_cross_validates_them(family):
    data = rich_table(family).assign(c=lambda d: d.c % 3)
    formula = "y ~ x + z + g + o + s"

    def fit(alpha, rows=data, **options):
        return jg.fit(formula, rows, family, penalty=jg.ElasticNet(alpha, 0.8), **options)

    path = jg.penalty_path(fit(1, cluster="c"), folds=3)
    assert path.cv.nonzero.iloc[0] == 0 < path.cv.nonzero.iloc[1]
    alpha = path.cv.index[15]
    np.testing.assert_allclose(path.coef.loc[alpha], fit(alpha).coef, atol=1e-6)
    np.testing.assert_allclose(path.fit().coef, fit(path.alpha_min).coef, atol=1e-7)
    assert path.alpha_1se > path.alpha_min

    held_out = pd.concat([fit(alpha, data[data.c != c]).predict(data[data.c == c]) for c in range(3)]).sort_index()
    losses = (data.y - held_out) ** 2 if family.numeric else -2 * np.log(held_out.to_numpy()[data.index, data.y])
    assert path.cv.deviance[alpha] == pytest.approx(losses.mean(), 1e-4)


def test_folds_split_the_units_of_a_table_of_counts():
    fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count", penalty=jg.ElasticNet(1))
    least = jg.penalty_path(fit).cv.deviance.min()
    assert 0 < least - jg.penalty_path(fit, folds=None).fit(1e-6).deviance / fit.nobs < 0.03


@pytest.mark.parametrize("ratio", [0, 0.5])
def test_the_elastic_net_takes_columns_of_any_size(ratio):
    data = table(jg.Bernoulli())
    fit = jg.fit("y ~ I(x * 1e9) + I(z * 1e-9)", data, "bernoulli", penalty=jg.ElasticNet(0.01, ratio))
    np.testing.assert_allclose(fit.coef[:2] * [1, 1e9], jg.fit("y ~ x", data, "bernoulli").coef, 1e-6)


def test_a_working_set_of_columns_gives_the_same_path(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 140))
    y = np.digitize(X[:, :4].sum(axis=1) + rng.logistic(size=120), [-1, 1])
    fit = jg.fit_arrays(X, y, "cumulative", nonparallel=["x1"], penalty=jg.ElasticNet(0.03, 0.9))
    got = jg.penalty_path(fit, [0.2, 0.06, 0.03, 0.01], None).coef
    monkeypatch.setattr(working_set, "_MANY_COLUMNS", 1000)
    np.testing.assert_allclose(got, jg.penalty_path(fit, got.index, None).coef, atol=1e-5)
    np.testing.assert_allclose(got.loc[0.03], fit.coef, atol=1e-5)
