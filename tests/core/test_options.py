"""The model options and the penalties in the functional core."""

import jax
import numpy as np
import pytest

import jaxglm as jg
from tests.support import NEGATIVE_BINOMIAL, gradient, over_variants, rich_table

pytestmark = pytest.mark.usefixtures("x64")

CASES = {
    "partial": (jg.Cumulative(), {"nonparallel": ["x1"]}),
    "trend-scale": (jg.ContinuationRatio("probit"), {"nonparallel": {"x0": [0, 1, 3]}, "scale": "~ x1"}),
    "equidistant-scale": (jg.Cumulative("cloglog"), {"thresholds": "equidistant", "scale": "~ . - x1"}),
    "symmetric-free": (
        jg.AdjacentCategory(),
        {"thresholds": "symmetric", "nonparallel": True, "penalty": jg.ElasticNet(0.01, 0.3)},
    ),
    "firth": (jg.Bernoulli(), {"penalty": jg.Firth(), "intercept": False}),
    "firth-ordinal": (jg.Cumulative(), {"penalty": jg.Firth(), "thresholds": "equidistant"}),
    "elastic-net": (jg.Categorical(), {"penalty": jg.ElasticNet(0.03, 0.7)}),
    "poisson": (jg.Poisson(), {"intercept": False}),
    "custom": (NEGATIVE_BINOMIAL, {"formulas": {"size": "~ 0 + x1 + x0"}}),
}


def arrays(family):
    data = rich_table(family)
    offset = None if family.slopes_per_level else data.o.to_numpy()
    return data[["x", "z"]].to_numpy(), data.y.to_numpy(), family, family.fixed_levels or 4, data.w.to_numpy(), offset


@over_variants(CASES)
def test_the_core_agrees_with_fit_arrays_and_with_itself(family, options):
    X, y, _, _, weights, offset = arguments = arrays(family)
    want = jg.fit_arrays(X, y, family, weights=weights, offset=offset, **options)
    found = jg.core.fit(*arguments, **options)
    assert found.status == jg.core.Status.OK
    np.testing.assert_allclose(found.params, want.coef, atol=1e-7)
    np.testing.assert_allclose(found.loglik, want.loglik, rtol=1e-9)
    if isinstance(options.get("penalty"), jg.ElasticNet):
        assert np.isnan(found.cov).all()
    else:
        np.testing.assert_allclose(found.cov, want.cov, rtol=1e-5, atol=1e-9)

    @jax.jit
    def at(params):
        functions = jg.core.loglik, jg.core.score, jg.core.hessian, jg.core.probs
        return [function(params, *arguments, **options) for function in functions]

    loglik, score, _, probs = at(found.params)
    predicted = np.reshape(want.predict(), (len(y), -1))  # for Bernoulli, only the event
    np.testing.assert_allclose(probs[:, -predicted.shape[1] :], predicted, rtol=1e-6)
    np.testing.assert_allclose(score[found.params != 0], 0, atol=1e-5)
    if "penalty" not in options:
        assert loglik == pytest.approx(want.loglik, rel=1e-9)
    beside = np.asarray(found.params) + 0.01
    for order in (0, 1):
        slopes = gradient(lambda params, order=order: at(params)[order], beside)
        np.testing.assert_allclose(at(beside)[order + 1], slopes, rtol=1e-6, atol=1e-5)


def test_the_penalties_follow_their_equations():
    arguments, params = arrays(jg.Bernoulli()), np.array([0.3, 0.5, -0.2])
    plain, information = jg.core.loglik(params, *arguments), -jg.core.hessian(params, *arguments)
    firth, net = (jg.core.loglik(params, *arguments, penalty=one) for one in (jg.Firth(), jg.ElasticNet(0.1, 0.25)))
    assert firth - plain == pytest.approx(np.linalg.slogdet(information)[1] / 2)
    assert plain - net == pytest.approx(arguments[4].sum() * 0.1 * (0.25 * 0.7 + 0.75 * 0.29 / 2))


def test_alpha_may_be_mapped_and_a_negative_one_fails():
    arguments = arrays(jg.Gaussian())
    X, y, _, _, weights, offset = arguments
    found = jax.vmap(lambda alpha: jg.core.fit(*arguments, penalty=jg.ElasticNet(alpha, 0)))(np.array([0, 0.5, -0.01]))
    assert (found.status != 0).tolist() == [False, False, True]
    X = np.column_stack([np.ones(len(X)), X])
    for params, alpha in zip(found.params, (0, 0.5), strict=False):
        gram = (weights * X.T) @ X + weights.sum() * np.diag([0, alpha, alpha])
        np.testing.assert_allclose(params, np.linalg.solve(gram, (weights * X.T) @ (y - offset)), rtol=1e-8)


def test_a_start_at_the_maximum_takes_one_step_and_float32_stays():
    X, *rest = arrays(jg.Cumulative())
    cold = jg.core.fit(X, *rest, nonparallel=["x1"])
    warm = jg.core.fit(X.astype(np.float32), *rest, nonparallel=["x1"], start=cold.params)
    assert (warm.steps, warm.params.dtype, warm.cov.dtype) == (1, np.float32, np.float32)
    np.testing.assert_allclose(warm.params, cold.params, atol=1e-4)


def test_curves_that_cross_are_no_success():
    X, y, family, n_levels, weights, offset = arrays(jg.Cumulative())
    # The curves fan out, so they have met to the left of the other rows. Only the lowest split matters to this row.
    y = np.searchsorted([-1, 0, 1], np.random.default_rng(0).logistic(size=len(y)) * np.exp(-X[:, 1] / 3))
    X = X.copy()
    X[0, 1], y[0] = -10, 0
    found = jg.core.fit(X, y, family, n_levels, weights, offset, nonparallel=["x1"])
    assert found.status == jg.core.Status.CROSSING
    assert np.isnan(found.params).all()


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("cumulative", {"n_levels": 3}, r"need 4 values: '0\|1', '1\|2', 'x0', 'x1'"),
        ("cumulative", {"n_levels": 4, "nonparallel": ["x1"]}, "need 7 values"),
        ("cumulative", {"nonparallel": ["x1"]}, "Pass n_levels"),
        ("cumulative", {"n_levels": 0}, "cannot have 0 levels"),
        ("cumulative", {"n_levels": 3.5}, "whole number"),
        ("cumulative", {"n_levels": 4, "nonparallel": ["x2"]}, "nonparallel can only name columns of X, not 'x2'"),
        ("cumulative", {"n_levels": 4, "nonparallel": {"x0": [0, 1]}}, "2 scores, but there are 3 splits"),
        ("cumulative", {"n_levels": 4, "scale": "~ log(x0)"}, "scale can only name columns of X"),
        ("cumulative", {"n_levels": 4, "scale": "y ~ x0"}, "should be a right side"),
        ("cumulative", {"intercept": False}, "cannot have intercept=False"),
        ("cumulative", {"nonparallel": True, "penalty": jg.Firth()}, "as curves meet"),
        ("cumulative", {"threshold": "symmetric"}, "Did you mean 'thresholds'"),
        ("bernoulli", {"scale": "~ x0"}, "scale is for the ordinal families"),
        ("categorical", {"offset": np.zeros(4)}, "takes no offset"),
        ("gaussian", {"penalty": jg.Firth()}, "the Gaussian family, which has a dispersion"),
        ("poisson", {"formulas": {"size": "~ x0"}}, "formulas is for .* a Custom family"),
        (NEGATIVE_BINOMIAL, {"formulas": {"sise": "~ x0"}}, "Did you mean 'size'"),
    ],
)
def test_what_does_not_suit_the_model_is_refused(family, options, message):
    with pytest.raises(jg.DataError, match=message):
        jg.core.loglik(np.arange(5.0), np.ones((4, 2)), np.arange(4), family, **options)


def test_a_wrong_start_traced_levels_and_a_penalty_on_rows_are_refused():
    X, y = np.ones((4, 2)), np.arange(4)
    with pytest.raises(jg.DataError, match=r"start has shape \(4,\)"):
        jg.core.fit(X, y, "cumulative", 4, start=np.zeros(4))
    with pytest.raises(jg.DataError, match="n_levels cannot be traced"):
        jax.jit(lambda n_levels: jg.core.fit(X, y, "cumulative", n_levels))(4)
    with pytest.raises(jg.DataError, match="belongs to no row"):
        jg.core.loglik_rows(np.arange(5.0), X, y, "cumulative", 4, penalty=jg.Firth())
