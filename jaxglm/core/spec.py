"""`ModelSpec`: what is to be maximised, apart from the rows. It holds arrays only, with no names."""

from typing import Any, NamedTuple

from jaxglm.core.backend import Array
from jaxglm.core.form import ModelForm
from jaxglm.core.penalties import Shrinkage


class ConstraintMatrix(NamedTuple):
    """A linear map from a model's coefficients to its form's parameters, which have the same shape.

    It makes a slope the same at every split, or thresholds equidistant. Each column's coefficients take its first
    places, and the places left over are never free.
    """

    matrix: Array
    intercepts_back: Array  # undoes `matrix` among the intercepts


class ModelSpec(NamedTuple):
    """A family and its predictors, the map from the free coefficients to their parameters, and the penalty."""

    form: ModelForm
    #: The coefficients to estimate. The others stay at their starting values, which are zero by default.
    free: Any
    #: The columns whose predictor has an intercept to absorb a shift, so that they may be centred.
    centred: Array
    constraints: ConstraintMatrix | None = None
    #: The coefficients whose information enters Firth's penalty. Fixing one for a test leaves it in.
    firth: Array | None = None
    shrinkage: Shrinkage | None = None

    @property
    def is_penalised(self) -> bool:
        return self.firth is not None or self.shrinkage is not None

    @property
    def may_separate(self) -> bool:
        """Whether the likelihood can rise for ever in a way whose limit can be found."""
        return self.form.has_limits and not self.is_penalised

    def fixing(self, fixed: Array) -> "ModelSpec":
        """The same model with these coefficients held at their starting values."""
        return self._replace(free=self.free & ~fixed)

    def on_scale(self, scale: Array) -> "ModelSpec":
        """The same model for columns that are divided by `scale`."""
        if self.shrinkage is None:
            return self
        return self._replace(shrinkage=self.shrinkage.on_scale(self.form.per_parameter(1, scale).astype(scale.dtype)))

    def expand(self, values: Array) -> Any:
        """From coefficients, or their covariance, to the form's parameters."""
        return values if self.constraints is None else _on_each_axis(self.constraints.matrix, values)

    def pullback(self, derivative: Array) -> Any:
        """From a derivative of any order in the form's parameters to that in the coefficients."""
        return derivative if self.constraints is None else _on_each_axis(self.constraints.matrix.T, derivative)


def _on_each_axis(matrix: Array, values: Array) -> Array:
    return values if values.ndim == 0 else matrix @ values if values.ndim == 1 else matrix @ values @ matrix.T
