"""A sum of squares is its own Taylor series, so one pass over the rows serves for as long as few digits cancel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxglm.core import derivatives as exact
from jaxglm.core.data import Kernel
from jaxglm.core.form import ModelForm

_MOST_CANCELLATION = 1e-3
# Up to this many parameters, the information costs little more than a score.
_CHEAP_SERIES = 128
_PARTS = {exact.packed_derivatives: slice(3), exact.value_and_score: slice(2), exact.score: 1}


def is_exact(form: ModelForm, dtype: np.dtype[Any]) -> bool:
    return form.family.is_quadratic and dtype == np.float64


class TaylorSeries:
    """Remembers the derivatives of a least-squares problem at one point."""

    def __init__(self) -> None:
        self._known: tuple[np.ndarray, exact.Derivatives] | None = None

    def remember(self, params: np.ndarray, at: exact.Derivatives) -> None:
        self._known = params, at

    def total(
        self, one_pass: Callable[..., Any], dtype: np.dtype[Any], kernel: Kernel, form: ModelForm, *arguments: Any
    ) -> Any:
        """What `one_pass(kernel, form, *arguments)` would give."""
        applies = is_exact(form, dtype) and kernel in _PARTS
        if not (applies and (self._known or kernel is exact.packed_derivatives or len(arguments[0]) <= _CHEAP_SERIES)):
            return one_pass(kernel, form, *arguments)
        (params,), at = arguments, None
        if self._known:
            origin, there = self._known
            fall = there.information @ (params - origin)
            loglik = there.loglik + (there.score - fall / 2) @ (params - origin)
            if abs(loglik) >= _MOST_CANCELLATION * abs(there.loglik):
                at = exact.Derivatives(loglik, there.score - fall, there.information)
        if at is None:
            at = one_pass(exact.packed_derivatives, form, params)
            self.remember(params, at)
        return at if kernel is exact.packed_derivatives else at[_PARTS[kernel]]
