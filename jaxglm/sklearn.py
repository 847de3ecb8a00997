"""A scikit-learn classifier and regressor."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import jaxglm as jg
from jaxglm.core.families import Family, Gaussian, as_family
from jaxglm.core.model_options import Thresholds
from jaxglm.engine.options import FitKeywords
from jaxglm.errors import needs_extra, warn

with needs_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags, check_array
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["GLMClassifier", "GLMRegressor"]

_RESCUE_ALPHA = 1e-4


class GLMClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that fits by `jaxglm.fit_arrays`. By default it is plain maximum likelihood.

    A classifier must predict every row. So where that has no finite and unique maximum, it warns and fits a slight
    ridge instead, with `alpha` 1e-4.

    Args:
        family: A family with levels, or its name.
        alpha: The strength of an elastic net, as in `ElasticNet`. Scale the columns first.
        l1_ratio: From 0, for ridge, to 1, for the lasso.
        firth: Whether to use Firth's penalty instead.
        levels: The order of the classes, which an ordinal family needs if they are text.
        nonparallel: For an ordinal family, the columns with a slope at each split, named as in `fit_`; or `True`.
        thresholds: For an ordinal family, `"flexible"`, `"equidistant"` or `"symmetric"`.

    Attributes:
        classes_: The classes, sorted as in all of scikit-learn. They order the columns of `predict_proba`.
        fit_: The `Fit`, without its rows. Its columns are `x0`, `x1`, ... in the order of `feature_names_in_`.

    Examples:
        >>> import jaxglm as jg
        >>> data = jg.datasets.mental()
        >>> model = jg.sklearn.GLMClassifier("cumulative").fit(data[["ses", "life"]], data["impairment"])
        >>> model.coef_.round(2).tolist()
        [[-1.11, 0.32]]
    """

    n_features_in_: int

    def __init__(
        self,
        family: str | Family = "categorical",
        *,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        firth: bool = False,
        levels: Sequence[Hashable] | None = None,
        nonparallel: bool | str | Sequence[str] | Mapping[str, Sequence[float] | np.ndarray | None] | None = None,
        thresholds: Thresholds = "flexible",
    ) -> None:
        self.family, self.alpha, self.l1_ratio, self.firth = family, alpha, l1_ratio, firth
        self.levels, self.nonparallel = levels, nonparallel
        self.thresholds: Thresholds = thresholds

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Args:
            X: The features, of shape (rows, features).
            y: Each row's class. An ordered Categorical gives an ordinal family its order.
            sample_weight: Each row's frequency.

        Returns:
            The classifier itself.
        """
        family = as_family(self.family)
        if family.numeric or (self.firth and self.alpha):
            raise jg.DataError("GLMClassifier needs a family with levels, and either firth or alpha but not both.")
        dtype = getattr(y, "dtype", None)
        declared = list(dtype.categories) if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered else None
        X, y = map(np.asarray, validate_data(self, X, y, dtype=[np.float64, np.float32]))  # pyright: ignore[reportArgumentType]
        check_classification_targets(y)
        weights = _frequencies(sample_weight, y)
        self.classes_ = np.unique(y)
        n_present = len(self.classes_ if weights is None else np.unique(y[weights > 0]))
        if n_present < 2:
            raise jg.DataError("GLMClassifier needs two or more classes, but y has only one class.")
        if n_present > (family.fixed_levels or n_present):
            raise jg.DataError(f"Only binary classification is supported by Bernoulli, but y has {n_present} classes.")
        default_levels = declared or (None if family.ordinal else self.classes_.tolist())
        options: FitKeywords = {
            "weights": weights,
            "levels": default_levels if self.levels is None else self.levels,
            "nonparallel": self.nonparallel,
            "thresholds": self.thresholds,
        }
        penalty = jg.Firth() if self.firth else jg.ElasticNet(self.alpha, self.l1_ratio)
        self.fit_ = _finite_fit(X, y, family, options | {"penalty": penalty})
        return self

    @property
    def coef_(self) -> np.ndarray:
        """The slopes as (rows, features): one row, or else one for each level but the reference, or each split."""
        check_is_fitted(self)
        # The link is linear in the columns, whatever constrains its coefficients.
        origin_and_axes = np.eye(self.n_features_in_ + 1, self.n_features_in_, -1)
        link = pd.DataFrame(self.fit_.predict(origin_and_axes, "link")).to_numpy()
        slopes = self.fit_.family.slope_sign * (link[1:] - link[0]).T
        return slopes[:1] if self.fit_.family.ordinal and not self.nonparallel else slopes

    @property
    def intercept_(self) -> np.ndarray:
        """The intercepts or thresholds."""
        check_is_fitted(self)
        return np.ravel(self.fit_.predict(np.zeros((1, self.n_features_in_)), "link"))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Predict the probability of every class.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            The probabilities, of shape (rows, classes), in the order of `classes_`.
        """
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=[np.float64, np.float32])  # pyright: ignore[reportArgumentType]
        probs = self.fit_.predict(X, "probs").to_numpy()
        if np.isnan(probs).any():
            raise jg.DataError("The cumulative curves cross at some of these rows. Make fewer columns nonparallel.")
        columns = dict(zip(self.fit_.levels, probs.T, strict=True))
        return np.column_stack([columns.get(label, np.zeros(len(probs))) for label in self.classes_.tolist()])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the most probable class.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            A class for each row.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Tags:
        tags, family = super().__sklearn_tags__(), as_family(self.family)
        assert tags.classifier_tags is not None
        tags.classifier_tags.multi_class = not family.fixed_levels
        tags.classifier_tags.poor_score = family.ordinal
        return tags


class GLMRegressor(RegressorMixin, BaseEstimator):
    """A scikit-learn regressor that fits by `jaxglm.fit_arrays`. By default it is plain maximum likelihood.

    As `GLMClassifier` does, it warns and fits a slight ridge where that has no finite and unique maximum.

    Args:
        family: A family with a numeric response, or its name.
        alpha: The strength of an elastic net, as in `ElasticNet`. Scale the columns first.
        l1_ratio: From 0, for ridge, to 1, for the lasso.

    Attributes:
        coef_: The slopes of the main predictor.
        intercept_: Its intercept.
        fit_: The `Fit`, without its rows. Its columns are `x0`, `x1`, ... in the order of `feature_names_in_`.

    Examples:
        >>> import jaxglm as jg
        >>> model = jg.sklearn.GLMRegressor("gamma").fit([[0], [0], [1], [1]], [1, 3, 4, 8])
        >>> model.predict([[0], [1]]).round(3).tolist()
        [2.0, 6.0]
    """

    n_features_in_: int

    def __init__(self, family: str | Family = "gaussian", *, alpha: float = 0.0, l1_ratio: float = 0.0) -> None:
        self.family, self.alpha, self.l1_ratio = family, alpha, l1_ratio

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Args:
            X: The features, of shape (rows, features).
            y: Each row's response.
            sample_weight: Each row's frequency. Precision weights give the same predictions.

        Returns:
            The regressor itself.
        """
        if not (family := as_family(self.family)).numeric:
            raise jg.DataError(f"GLMRegressor needs a numeric family, not {family.title}. Use GLMClassifier.")
        checks = {"dtype": [np.float64, np.float32], "y_numeric": True, "ensure_min_samples": 2}
        X, y = map(np.asarray, validate_data(self, X, y, **checks))  # pyright: ignore[reportArgumentType]
        penalty = jg.ElasticNet(self.alpha, self.l1_ratio)
        self.fit_ = _finite_fit(X, y, family, {"weights": _frequencies(sample_weight, y), "penalty": penalty})
        self.coef_, self.intercept_ = self.fit_.slopes.to_numpy(), float(self.fit_.coef.iloc[0])
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the mean response.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            A mean for each row.
        """
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=[np.float64, np.float32])  # pyright: ignore[reportArgumentType]
        return self.fit_.predict(X).to_numpy(copy=True)

    def __sklearn_tags__(self) -> Tags:
        tags, family = super().__sklearn_tags__(), as_family(self.family)
        tags.target_tags.positive_only = not (isinstance(family, Gaussian) or family.is_opaque)
        return tags


def _frequencies(sample_weight: ArrayLike | None, y: np.ndarray) -> np.ndarray | None:
    weights = None if sample_weight is None else check_array(sample_weight, ensure_2d=False, dtype="float64")
    if weights is not None and (weights.shape != y.shape or not weights.any()):
        raise jg.DataError(f"sample_weight must have shape {y.shape}, and the weights cannot all be zero.")
    return weights


def _finite_fit(X: np.ndarray, y: np.ndarray, family: Family, options: FitKeywords) -> jg.Fit:
    """A fit, without its rows, that can predict every row."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Separation|Aliased|Some weights|The level|.*a whole number", jg.FitWarning)
        fit = jg.fit_arrays(X, y, family, **options)
        if not (np.isfinite(fit.coef) | fit.inner.vanished).all():
            cause = "collinear" if fit.aliased else "separated"
            warn(f"The data are {cause}, so a ridge with alpha={_RESCUE_ALPHA} is fitted.")
            fit = jg.fit_arrays(X, y, family, **options | {"penalty": jg.ElasticNet(_RESCUE_ALPHA, 0)})
    return jg.Fit(fit.inner.without_rows())
