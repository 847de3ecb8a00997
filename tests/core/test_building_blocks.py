"""`log_prob`, `sample` and the unconstrained coordinates."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxglm as jg
from tests.core.test_functional import arrays, some_params
from tests.support import MIXED, NEGATIVE_BINOMIAL, n_levels, over, textbook_probs

pytestmark = pytest.mark.usefixtures("x64")


@over(MIXED)
def test_log_prob_follows_the_definition(family):
    X, y, *_ = arrays(family)
    n_splits, params = n_levels(family) - 1, some_params(family, n_levels(family), 2)
    want = np.log(textbook_probs(family, params, X)[np.arange(len(y)), y])
    intercepts, eta = params[:n_splits], X @ params[n_splits:].reshape(2, -1)
    if family.ordinal:
        ways = [(eta[:, 0], intercepts), (np.tile(eta, n_splits), intercepts), (eta - intercepts, None)]
    else:
        ways = [(np.squeeze(intercepts + eta), None)]
    for eta, thresholds in ways:
        np.testing.assert_allclose(jg.core.log_prob(eta, y, family, thresholds), want, rtol=1e-9)


def test_log_prob_of_counts():
    eta, y = np.array([[0.5, 1.0], [2.0, -1.0]]), np.array([0, 9])
    mean, size = np.exp(eta.T)
    np.testing.assert_allclose(jg.core.log_prob(eta[:, 0], y, "poisson"), stats.poisson.logpmf(y, mean))
    want = stats.nbinom.logpmf(y, size, size / (size + mean))
    np.testing.assert_allclose(jg.core.log_prob(eta, y, NEGATIVE_BINOMIAL), want)


def test_log_prob_keeps_its_gradient_in_the_tails_in_float32():
    eta, thresholds = np.float32([-500, 500, 500, 0]), np.float32([-1, 1])
    values, pullback = jax.vjp(lambda eta: jg.core.log_prob(eta, [2, 1, 2, 3], "cumulative", thresholds), eta)
    assert values.dtype == np.float32
    assert np.isnan(values).tolist() == [False, False, False, True]
    np.testing.assert_allclose(pullback(np.ones(4, np.float32))[0][:3], [1, -1, 0])


@pytest.mark.parametrize(
    ("shape", "family", "thresholds", "message"),
    [
        ((4,), "cumulative", None, "Pass thresholds"),
        ((4, 3), "cumulative", [0, 1], r"should have shape \(rows, 2\)"),
        ((4, 2), "bernoulli", None, r"should have shape \(rows, 1\)"),
        ((4,), NEGATIVE_BINOMIAL, None, r"should have shape \(rows, 2\)"),
        ((4,), "bernoulli", [0], "is for the ordinal families"),
        ((3,), "poisson", None, "y has shape"),
    ],
)
def test_log_prob_refuses_wrong_shapes(shape, family, thresholds, message):
    with pytest.raises(jg.DataError, match=message):
        jg.core.log_prob(np.zeros(shape), np.zeros(4), family, thresholds)


@over(MIXED)
def test_sampled_levels_have_their_probabilities(family):
    X, params = np.tile([[1.0, 2.0], [-2.0, 0.0]], (20_000, 1)), some_params(family, n_levels(family), 2)
    drawn = np.asarray(jg.core.sample(jax.random.key(0), params, X, family, n_levels(family))).reshape(-1, 2)
    for codes, chances in zip(drawn.T, textbook_probs(family, params, X[:2]), strict=True):
        assert stats.chisquare(np.bincount(codes), len(codes) * chances).pvalue > 1e-3


@pytest.mark.parametrize(
    ("family", "params", "options", "moments"),
    [
        ("gaussian", [1, 0.5], {"dispersion": 4}, (2, 4)),
        ("poisson", [0, 0.5], {}, (np.e, np.e)),
        (NEGATIVE_BINOMIAL, [0, 0.5, 1], {"formulas": {"size": "~ 0 + x0"}}, (np.e, np.e + 1)),
    ],
)
def test_sampled_numbers_have_their_mean_and_variance(family, params, options, moments):
    drawn = jg.core.sample(jax.random.PRNGKey(0), params, np.full((40_000, 1), 2.0), family, **options)
    np.testing.assert_allclose([drawn.mean(), drawn.var()], moments, rtol=0.04)


def test_a_row_whose_curves_cross_is_sampled_out_of_range():
    drawn = jg.core.sample(jax.random.key(0), [-1, 1, 0, 1], [[0.0], [3.0]], "cumulative", 3, nonparallel=True)
    assert (drawn == -1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("thresholds", "levels", "size"),
    [("flexible", 5, 4), ("flexible", 2, 1), ("equidistant", 5, 2), ("symmetric", 5, 3), ("symmetric", 6, 3)],
)
def test_any_vector_gives_a_valid_model_and_comes_back(thresholds, levels, size):
    model, free = ("cumulative", levels), 4 * np.random.default_rng(0).normal(size=(50, size + 1))

    @jax.jit
    @jax.vmap
    def computed(free):
        params = jg.core.constrain(free, *model, thresholds=thresholds)
        slopes = jax.jacfwd(lambda free: jg.core.constrain(free, *model, thresholds=thresholds))(free)
        return params, slopes, jg.core.probs(params, np.zeros((1, 1)), None, *model, thresholds=thresholds)

    params, slopes, probs = computed(free)
    assert (probs > 0).all()
    np.testing.assert_array_equal(params[:, -1], free[:, -1])
    np.testing.assert_allclose(jg.core.unconstrain(params, *model, thresholds=thresholds), free, atol=1e-7)
    volume = jg.core.log_jacobian(free, *model, thresholds=thresholds)
    np.testing.assert_allclose(volume, np.linalg.slogdet(slopes)[1], atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_never_closes_a_gap(dtype):
    free = np.random.default_rng(0).choice([-1e4, -50, 0, 50, 1e4], (200, 6)).astype(dtype)
    params = jg.core.constrain(free, "cumulative", 7)
    assert params.dtype == dtype
    assert (np.diff(params) > 0).all()


@pytest.mark.parametrize("family", ["adjacent_category", "categorical", "poisson"])
def test_other_families_need_no_constraint(family):
    free = np.array([2.0, -1.0, 0.5, 0.0])
    for function in (jg.core.constrain, jg.core.unconstrain):
        np.testing.assert_array_equal(function(free, family, 3), free)
    assert jg.core.log_jacobian(free, family, 3) == 0


def test_what_cannot_be_constrained_is_refused():
    with pytest.raises(jg.DataError, match="need at least 4 values"):
        jg.core.constrain(np.zeros(3), "cumulative", 5)
    with pytest.raises(jg.DataError, match="from crossing"):
        jg.core.constrain(np.zeros(4), "cumulative", 3, nonparallel=True)
    assert np.isnan(jg.core.unconstrain([1.0, 0.0], "cumulative", 3)[1])
