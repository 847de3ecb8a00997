import numpy as np
import optax
import pytest

import jaxglm as jg
from jaxglm.engine import single, structure
from jaxglm.engine.separation import curvature
from jaxglm.engine.whitening import Whitening
from tests.support import VARIANTS, assert_same_fit, over_variants, quiet, rich_table

FORMULA = "y ~ x + z + g"


@over_variants({name: case for name, case in VARIANTS.items() if "penalty" not in case[1]})
def test_lbfgs_gives_newtons_answer(family, options):
    data = rich_table(family).assign(z=lambda d: 1e4 * d.z)
    assert_same_fit(jg.fit(FORMULA, data, family, solver="lbfgs", **options), jg.fit(FORMULA, data, family, **options))


@pytest.mark.parametrize("solver", [optax.adam(0.05), optax.sgd(0.7, 0.3), optax.lbfgs()], ids=["adam", "sgd", "lbfgs"])
def test_any_optax_optimiser(solver):
    data = rich_table(jg.Cumulative(), 6000)
    options = {"family": "cumulative", "nonparallel": ["z"]}
    assert_same_fit(jg.fit(FORMULA, data, solver=solver, **options), jg.fit(FORMULA, data, **options))


@pytest.mark.parametrize("options", [{"solver": optax.sgd(1e-6), "max_iter": 50}, {"solver": "lbfgs", "max_iter": 1}])
def test_a_solver_that_stops_short_raises(options):
    with pytest.raises(jg.ConvergenceError, match="max_iter"):
        jg.fit(FORMULA, rich_table(jg.Bernoulli()), "bernoulli", **options)


def test_lbfgs_shares_the_statuses():
    data = rich_table(jg.Cumulative())
    with quiet():
        assert (
            jg.fit(FORMULA, data.assign(y=data.y * (data.g != "c")), "cumulative", solver="lbfgs").status
            == "separation"
        )
    with pytest.raises(jg.DataError, match="starting values"):
        jg.fit("y ~ x", data, "cumulative", solver="lbfgs", start=[1, 0, -1, 0])


@pytest.fixture
def make_wide(monkeypatch):
    def lower_the_limit():
        for module in (single, structure):
            monkeypatch.setattr(module, "MAX_PARAMETERS", 4)

    return lower_the_limit


@pytest.mark.parametrize("family", [jg.Categorical(), jg.Poisson()], ids=str)
@pytest.mark.parametrize("penalty", [None, jg.ElasticNet(0.05, 0)])
@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + g + x + I(2 * x) + z"])
def test_a_wide_fit_equals_newtons_and_defers_its_covariance(family, penalty, formula, make_wide):
    data = rich_table(family)
    with quiet():
        want = jg.fit(formula, data, family, penalty=penalty, weights="w")
        make_wide()
        got = jg.fit(formula, data, family, penalty=penalty, weights="w")
    assert got.inner.estimate.solution.cov is None
    np.testing.assert_allclose([got.coef, got.se], [want.coef, want.se], atol=1e-7)
    assert got.loglik == pytest.approx(want.loglik)


@pytest.mark.parametrize("tol", [None, 1e-2])
@pytest.mark.parametrize("formula", [FORMULA, "y ~ I(x + (g == 'c')) + x + z"])
def test_a_wide_fit_that_is_separated_raises(formula, tol, make_wide):
    data = rich_table(jg.Categorical())
    make_wide()
    with pytest.raises(jg.ConvergenceError, match=r"separated.*ridge"):
        jg.fit(formula, data[(data.g != "c") | (data.y != 2)], "categorical", tol=tol)


@pytest.mark.parametrize("tol", [None, 1e-3])
@pytest.mark.parametrize("family", [jg.Bernoulli(), jg.Categorical()], ids=str)
def test_the_curvature_bound_alone_tells_one_row_from_separation(family, tol, make_wide, monkeypatch):
    data = rich_table(family)
    is_event = (data.g == "c") & (data.y == 1)
    separated, finite = data[~is_event], data[~is_event | (data.index == is_event.idxmax())]
    want = jg.fit(FORMULA, finite, family, weights="w")
    make_wide()
    monkeypatch.setattr(curvature, "_probe", lambda *_: False)
    np.testing.assert_allclose(jg.fit(FORMULA, finite, family, weights="w", tol=tol).coef, want.coef, atol=tol or 1e-6)
    with pytest.raises(jg.ConvergenceError, match="flat in some direction"):
        jg.fit(FORMULA, separated, family, weights="w", tol=tol)


def test_separation_is_found_by_a_probe_that_nearly_misses_its_direction(make_wide, monkeypatch):
    data, reachable = rich_table(jg.Poisson()), Whitening.reachable

    def unlucky(whitening, move):
        flat = np.linalg.lstsq(whitening.left, np.eye(len(move))[4])[0]  # the slope of g == "c"
        flat, move = flat / np.linalg.norm(flat), reachable(whitening, move)
        return move + (1e-4 - move @ flat) * flat

    make_wide()
    monkeypatch.setattr(Whitening, "reachable", unlucky)
    with pytest.raises(jg.ConvergenceError, match="flat in some direction"):
        jg.fit(FORMULA, data.assign(y=data.y * (data.g != "c")), "poisson")


@pytest.mark.parametrize("options", [{"solver": "newton"}, {"penalty": jg.ElasticNet(1, 1)}, {"penalty": jg.Firth()}])
def test_what_needs_a_hessian_is_refused_when_wide(options):
    rng = np.random.default_rng(0)
    with pytest.raises(jg.DataError, match="over the limit of 5,000"):
        jg.fit_arrays(rng.normal(size=(400, 110)), np.arange(400) % 50, "categorical", **options)
