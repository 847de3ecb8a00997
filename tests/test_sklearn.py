import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, TweedieRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxglm as jg
from jaxglm.sklearn import GLMClassifier, GLMRegressor
from tests.support import quiet, rich_table


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("family", ["categorical", "bernoulli"])
def test_scikit_learns_own_checks(family):
    with quiet():
        results = check_estimator(GLMClassifier(family), on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_regressor_passes_those_checks():
    with quiet():
        results = check_estimator(GLMRegressor(), on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


def test_the_regressor_agrees_with_tweedie_regression():
    data = rich_table(jg.Poisson())
    models = GLMRegressor(jg.Tweedie(1.5), alpha=0.1), TweedieRegressor(power=1.5, alpha=0.1, tol=1e-10)
    ours, theirs = (model.fit(data[["x", "z"]], data.y, sample_weight=data.s) for model in models)
    np.testing.assert_allclose([ours.intercept_, *ours.coef_], [theirs.intercept_, *theirs.coef_], atol=1e-6)


def test_it_agrees_with_logistic_regression():
    data = rich_table(jg.Bernoulli())
    X, y = data[["x", "z"]], data.y.map({0: "no", 1: "Yes"})
    ours, theirs = (model.fit(X, y, sample_weight=data.s) for model in (GLMClassifier(), LogisticRegression(tol=1e-12)))
    ours = ours.set_params(alpha=1 / data.s.sum()).fit(X, y, sample_weight=data.s)
    for name in ("coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-5)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), 1e-5)
    assert ours.feature_names_in_.tolist() == ["x", "z"]
    with pytest.raises(ValueError, match="feature names"):
        ours.predict(X[["z", "x"]])


@pytest.mark.xdist_group("cluster")
def test_an_ordinal_pipeline_in_a_parallel_search():
    data, names = rich_table(jg.Cumulative()), ["none", "low", "mid", "high"]
    X, y = data[["x", "z"]], pd.Series(pd.Categorical.from_codes(data.y, names, ordered=True))
    pipeline = make_pipeline(StandardScaler(), GLMClassifier("cumulative"))
    search = GridSearchCV(
        pipeline, {"glmclassifier__alpha": [0, 10]}, scoring="neg_log_loss", cv=2, n_jobs=2, error_score="raise"
    )
    search.fit(X, y, glmclassifier__sample_weight=data.w)
    want = jg.fit_arrays(X, y, "cumulative", weights=data.w).predict()
    np.testing.assert_allclose(search.predict_proba(X), want[sorted(names)], 1e-6)
    with pytest.raises(jg.DataError, match="no order"):
        pipeline.fit(X, y.astype(str))


def test_separated_classes_get_a_ridge_and_a_warning():
    with pytest.warns(jg.FitWarning, match="separated.*ridge"):
        model = GLMClassifier().fit([[0], [1], [3], [4]], [0, 0, 1, 1])
    assert model.predict([[1.5], [2.5]]).tolist() == [0, 1]


def test_optional_parts_are_lazy_and_name_their_extra():
    code = """
import sys
import jaxglm
assert not {"matplotlib", "sklearn", "dask", "optax"} & set(sys.modules)
for extra, module in [("plot", "matplotlib"), ("sklearn", "sklearn")]:
    sys.modules[module] = None
    try:
        getattr(jaxglm, extra)
    except ImportError as error:
        print(error)
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert ".[plot]" in printed
    assert ".[sklearn]" in printed
