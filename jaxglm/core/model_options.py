"""The options that say which model is meant, and those checks of them that need no table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, get_args

import jax
import numpy as np

from jaxglm.core.families import Family, as_family
from jaxglm.core.penalties import ElasticNet, Firth
from jaxglm.core.structure import Thresholds
from jaxglm.errors import DataError, check_choice, nearest

#: True for every term; or the terms, each with the scores of its trend or None; or None for no term.
Nonparallel = Literal[True] | Mapping[str, tuple[float, ...] | None] | None


class ModelKeywords(TypedDict, total=False):
    nonparallel: bool | str | Sequence[str] | Mapping[str, Sequence[float] | np.ndarray | None] | None
    thresholds: Thresholds
    scale: str | None
    formulas: Mapping[str, str] | None
    penalty: Firth | ElasticNet | None


class ArrayKeywords(ModelKeywords, total=False):
    intercept: bool


@dataclass(frozen=True)
class ModelOptions:
    """A family with options that suit it, each in one spelling."""

    family: Family
    nonparallel: Nonparallel = None
    thresholds: Thresholds = "flexible"
    scale: str | None = None
    formulas: Mapping[str, str] | None = None
    intercept: bool = True
    penalty: Firth | ElasticNet | None = None

    @classmethod
    def read(cls, family: str | Family, keywords: Mapping[str, Any], has_offset: bool = False) -> "ModelOptions":
        """From the user's `ArrayKeywords`. An elastic net whose `alpha` is the plain number zero is no penalty."""
        check_names(keywords, ArrayKeywords.__annotations__)
        penalty = keywords.get("penalty")
        if isinstance(penalty, ElasticNet) and not isinstance(penalty.alpha, jax.Array) and not penalty.alpha:
            penalty = None
        nonparallel = _read_nonparallel(keywords.get("nonparallel"))
        respelt: dict[str, Any] = {**keywords, "nonparallel": nonparallel, "penalty": penalty}
        options = cls(as_family(family), **respelt)
        options._check_family(has_offset)
        options._check_penalty()
        return options

    @property
    def ordinal_options(self) -> list[str]:
        """The names of those in use that only an ordinal family can have."""
        values = {"nonparallel": self.nonparallel, "thresholds": self.thresholds != "flexible", "scale": self.scale}
        return [name for name, value in values.items() if value]

    @property
    def other_formulas(self) -> Mapping[str, str]:
        """The right side of each predictor but the main one, by its name."""
        return {"scale": self.scale} if self.scale is not None else self.formulas or {}

    def _check_family(self, has_offset: bool) -> None:
        family = self.family
        check_choice("thresholds", self.thresholds, get_args(Thresholds))
        if self.ordinal_options and not family.ordinal:
            raise DataError(
                f"{self.ordinal_options[0]} is for the ordinal families, not for {family.title}. Use Cumulative, "
                "AdjacentCategory or ContinuationRatio, which also take two levels."
            )
        if not self.intercept and family.ordinal:
            raise DataError(
                f"The {family.title} family cannot have intercept=False: its thresholds are the intercepts."
            )
        if has_offset and family.slopes_per_level:
            raise DataError(f"The {family.title} family takes no offset, as it has a predictor for each level.")
        if self.formulas is not None and not (isinstance(self.formulas, Mapping) and family.other_predictors):
            raise DataError(
                "formulas is for NegativeBinomial, ZeroInflated, Beta or a Custom family with several predictors, "
                "as in formulas={name: '~ z'}."
            )
        for name in set(self.formulas or ()) - set(family.other_predictors):
            raise DataError(
                f"formulas names {name!r}, which is no later predictor. {nearest(name, family.other_predictors)}"
            )

    def _check_penalty(self) -> None:
        family, penalty = self.family, self.penalty
        if not isinstance(penalty, Firth | ElasticNet | None):
            raise DataError(f"penalty={penalty!r} should be jg.Firth() or jg.ElasticNet(alpha, l1_ratio).")
        if not isinstance(penalty, Firth):
            return
        if family.has_dispersion:
            raise firth_refusal(f"the {family.title} family, which has a dispersion")
        if not family.has_expected_information:
            raise firth_refusal(f"a {family.title} family, whose expected information is unknown")
        if family.bounds:
            raise firth_refusal(f"the family {family}, where it is infinite at the boundary")
        if family.brackets and self.nonparallel:
            raise firth_refusal("a nonparallel Cumulative model, where it is infinite as curves meet")


def check_names(keywords: Mapping[str, object], known: Mapping[str, object]) -> None:
    for name in keywords.keys() - known.keys():
        raise DataError(f"There is no option {name!r}. {nearest(name, known)}")


def firth_refusal(reason: str) -> DataError:
    return DataError(f"Firth() has no meaning with {reason}. ElasticNet also keeps estimates finite.")


def _read_nonparallel(given: Any) -> Nonparallel:
    if given is None or isinstance(given, bool | np.bool_):
        return True if given else None
    terms = [given] if isinstance(given, str) else given
    if not np.iterable(terms) or not all(isinstance(term, str) for term in terms):
        raise DataError(f"nonparallel={given!r} should be True, a list of terms, or {{term: scores}}.")
    if not isinstance(terms, Mapping):
        return dict.fromkeys(terms) or None
    for term, scores in terms.items():
        values = np.asarray(scores)
        if scores is not None and (
            values.ndim != 1 or values.dtype.kind not in "biuf" or not np.isfinite(values).all() or not values.size
        ):
            raise DataError(f"The scores of {term!r} in nonparallel should be a number for each split, not {scores!r}.")
    return {term: None if scores is None else tuple(map(float, scores)) for term, scores in terms.items()} or None
