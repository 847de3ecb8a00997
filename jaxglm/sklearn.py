"""A scikit-learn classifier."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd

import jaxglm as jg
from jaxglm.core.families import as_family
from jaxglm.errors import needs_extra, warn

with needs_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import check_array
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["GLMClassifier"]

_RESCUE_ALPHA = 1e-4


class GLMClassifier(ClassifierMixin, BaseEstimator):
    """`jaxglm.fit_arrays` as an estimator. By default it is plain maximum likelihood.

    A classifier must predict every row. So where that has no finite and unique maximum, it warns and fits a slight
    ridge instead, with `alpha` 1e-4.

    Args:
        family: A family with levels, or its name.
        alpha: The strength of an elastic net, as in `ElasticNet`. Scale the columns first.
        l1_ratio: From 0, for ridge, to 1, for the lasso.
        firth: Whether to use Firth's penalty instead.
        levels: The order of the classes, which an ordinal family needs if they are text.
        nonparallel: As in `fit`, with columns named as in `fit_`.
        thresholds: As in `fit`.

    Attributes:
        classes_: Sorted, as in all of scikit-learn. It orders the columns of `predict_proba`.
        fit_: The `Fit`, without its rows. Its columns are `x0`, `x1`, ... in the order of `feature_names_in_`.
        coef_: (rows, features). It has one row, or else one for each level but the reference, or for each split.
        intercept_: The intercepts or thresholds.
    """

    n_features_in_: int

    def __init__(
        self,
        family: Any = "categorical",
        *,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        firth: bool = False,
        levels: Any = None,
        nonparallel: Any = None,
        thresholds: str = "flexible",
    ) -> None:
        self.family, self.alpha, self.l1_ratio, self.firth = family, alpha, l1_ratio, firth
        self.levels, self.nonparallel, self.thresholds = levels, nonparallel, thresholds

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` holds frequencies."""
        family = as_family(self.family)
        if family.numeric or (self.firth and self.alpha):
            raise jg.DataError("GLMClassifier needs a family with levels, and either firth or alpha but not both.")
        declared = list(y.dtype.categories) if getattr(getattr(y, "dtype", None), "ordered", False) else None
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32])  # pyright: ignore[reportArgumentType]
        check_classification_targets(y)
        weights = None if sample_weight is None else check_array(sample_weight, ensure_2d=False, dtype="float64")
        if weights is not None and (weights.shape != y.shape or not weights.any()):
            raise jg.DataError(f"sample_weight must have shape {y.shape}, and the weights cannot all be zero.")
        self.classes_ = np.unique(y)
        n_present = len(self.classes_ if weights is None else np.unique(y[weights > 0]))
        if n_present < 2:
            raise jg.DataError("GLMClassifier needs two or more classes, but y has only one class.")
        if n_present > (family.fixed_levels or n_present):
            raise jg.DataError(f"Only binary classification is supported by Bernoulli, but y has {n_present} classes.")
        levels = declared or (None if family.ordinal else self.classes_) if self.levels is None else self.levels
        options: Any = {
            "weights": weights,
            "levels": levels,
            "nonparallel": self.nonparallel,
            "thresholds": self.thresholds,
        }
        self.fit_ = self._fitted(X, y, family, options)._without_rows()
        return self

    def _fitted(self, X: Any, y: Any, family: Any, options: Any) -> jg.Fit:
        penalty = jg.Firth() if self.firth else jg.ElasticNet(self.alpha, self.l1_ratio)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Separation|Aliased|Some weights|The level", jg.FitWarning)
            fit = jg.fit_arrays(X, y, family, penalty=penalty, **options)
            if np.isfinite(fit.coef).all():
                return fit
            cause = "collinear" if fit.aliased else "separated"
            warn(f"The data are {cause}, so a ridge with alpha={_RESCUE_ALPHA} is fitted.")
            return jg.fit_arrays(X, y, family, penalty=jg.ElasticNet(_RESCUE_ALPHA, 0), **options)

    @property
    def coef_(self) -> np.ndarray:
        check_is_fitted(self)
        # The link is linear in the columns, whatever ties its coefficients.
        link = pd.DataFrame(
            self.fit_.predict(np.eye(self.n_features_in_ + 1, self.n_features_in_, -1), "link")
        ).to_numpy()
        slopes = self.fit_.family.slope_sign * (link[1:] - link[0]).T
        return slopes[:1] if self.fit_.family.ordinal and not self.nonparallel else slopes

    @property
    def intercept_(self) -> np.ndarray:
        check_is_fitted(self)
        return np.ravel(self.fit_.predict(np.zeros((1, self.n_features_in_)), "link"))

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=[np.float64, np.float32])
        probs = self.fit_.predict(X, "probs").to_numpy()
        if np.isnan(probs).any():
            raise jg.DataError("The cumulative curves cross at some of these rows. Make fewer columns nonparallel.")
        columns = dict(zip(self.fit_.levels, probs.T, strict=True))
        return np.column_stack([columns.get(label, np.zeros(len(probs))) for label in self.classes_.tolist()])

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags: Any = super().__sklearn_tags__()
        family = as_family(self.family)
        tags.classifier_tags.multi_class = not family.fixed_levels
        tags.classifier_tags.poor_score = family.ordinal
        return tags
