"""A likelihood that is maximised from the host, wherever its rows are."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from jaxglm.core import derivatives as exact
from jaxglm.core.likelihood import Likelihood

_MOST_CANCELLATION = 1e-3
_CHEAP_SERIES = 128


@dataclass(frozen=True, kw_only=True)
class HostLikelihood(Likelihood, ABC):
    #: What depends on the rows alone. Variants of a problem on the same rows share it.
    _memo: dict[str, Any] = field(default_factory=dict)

    @property
    @abstractmethod
    def radius(self) -> float:
        """The greatest length of a standardised row, with a 1 before it."""

    @property
    @abstractmethod
    def has_offset(self) -> bool: ...

    @abstractmethod
    def count_moving(self, before: np.ndarray, after: np.ndarray) -> int:
        """The rows whose predictors differ between these parameters by more than those at rest would."""

    def pinning(self, pinned: np.ndarray) -> Self:
        """With these parameters held at their starting values."""
        return replace(self, free=self.free & ~pinned)

    def derivatives(self, params: np.ndarray) -> exact.Derivatives:
        """A sum of squares is its own Taylor series, so one pass serves for as long as few digits cancel."""
        if not self._is_quadratic:
            return super().derivatives(params)
        if (known := self._memo.get("series")) is not None:
            origin, at = known
            fall = at.information @ (params - origin)
            loglik = at.loglik + (at.score - fall / 2) @ (params - origin)
            if abs(loglik) >= _MOST_CANCELLATION * abs(at.loglik):
                return exact.Derivatives(loglik, at.score - fall, at.information)
        at = super().derivatives(params)
        self._memo["series"] = params, at
        return at

    def value_and_score(self, params: np.ndarray) -> tuple[Any, Any]:
        by_series = self._is_quadratic and ("series" in self._memo or len(params) <= _CHEAP_SERIES)
        return self.derivatives(params)[:2] if by_series else super().value_and_score(params)

    @property
    def _is_quadratic(self) -> bool:
        return self.layout.family.has_dispersion and self.dtype == np.float64

    def _once(self, name: str, compute: Callable[[], Any]) -> Any:
        if name not in self._memo:
            self._memo[name] = compute()
        return self._memo[name]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_memo": {}}
