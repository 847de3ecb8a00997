"""Families whose one linear predictor is a link function of the mean."""

import math
from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass, field

from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.families.numeric import NumericFamily
from jaxglm.core.special import inside
from jaxglm.errors import check_choice

#: For each link, the power of z that gives the mean (0 for the exponential), and how the summary writes it.
_LINKS = {"identity": (1, "{}"), "log": (0, "log {}"), "inverse": (-1, "1 / {}"), "sqrt": (2, "sqrt {}")}


@dataclass(frozen=True)
class MeanFamily(NumericFamily, ABC):
    """An exponential family with a link for its mean: `"identity"`, `"log"`, `"inverse"` or `"sqrt"`."""

    link: str = "log"
    #: Set by the option `precision_weights`.
    precision_weighted: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        check_choice("link", self.link, _LINKS)

    @property
    def has_precision_weights(self) -> bool:
        return self.precision_weighted

    @property
    def has_log_link(self) -> bool:
        return self.link == "log"

    @property
    def bounds(self) -> tuple[float, float] | None:
        return None if self.has_log_link else (0, math.inf)

    def expectation(self, z: Array) -> Array:
        return namespace(z).exp(z[0]) if self.has_log_link else inside(z[0], self.bounds) ** _LINKS[self.link][0]

    def log_mean(self, z: Array) -> Array:
        """The log of `expectation`, which under the log link costs nothing."""
        return z[0] if self.has_log_link else namespace(z).log(self.expectation(z))

    def information_scale(self, mean: Scalar) -> Scalar:
        size: Array = namespace(mean).asarray(abs(mean) + (mean == 0))
        return size * (size / self.variance(size))

    def start(self, observed: Array) -> Array:
        xp = namespace(observed)
        if self.has_log_link or self.bounds:
            observed = xp.where(observed > 0, observed, 1)
        return xp.log(observed) if self.has_log_link else observed ** (1 / _LINKS[self.link][0])

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        ratio = "exp(slope) is a rate ratio." if self.counts_events else "exp(slope) is a ratio of means."
        direction = f"A positive slope means a {'lower' if self.link == 'inverse' else 'higher'} mean."
        left = _LINKS[self.link][1].format(f"E({response})")
        return [f"{left} = Intercept + x'b", ratio if self.has_log_link else direction]

    def __str__(self) -> str:
        return self.title if self.link == type(self).link else f"{self.title}, {self.link} link"
