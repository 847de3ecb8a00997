"""The options that every way of fitting shares."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd

from jaxglm.core import newton
from jaxglm.core.families import Family, as_family
from jaxglm.core.penalties import ElasticNet, Firth
from jaxglm.design.design import SCALE, Design
from jaxglm.design.reading import Request
from jaxglm.design.response import Needs
from jaxglm.errors import DataError, check_choice, check_count, listing, nearest
from jaxglm.runtime.placement import DeviceSpec

#: For the solvers that use no Hessian.
_MOST_FIRST_ORDER_STEPS = 2000


class FitKeywords(TypedDict, total=False):
    weights: Any
    sampling_weights: Any
    offset: Any
    levels: Sequence[Any] | None
    reference: Any
    nonparallel: bool | str | Sequence[str] | Mapping[str, Any] | None
    thresholds: Literal["flexible", "equidistant", "symmetric"]
    scale: str | None
    formulas: Mapping[str, str] | None
    penalty: Firth | ElasticNet | None
    cov: Literal["observed", "expected", "sandwich"] | None
    cluster: Any
    missing: Literal["drop", "raise"]
    solver: Any
    start: Any
    max_iter: int | None
    tol: float | None
    dtype: Any
    devices: DeviceSpec


@dataclass(frozen=True)
class Options:
    """After `read`, `nonparallel` is True or maps terms to their scores or None, and `cov` names the kind in use."""

    family: Family
    weights: Any = None
    sampling_weights: Any = None
    offset: Any = None
    levels: Sequence[Any] | None = None
    reference: Any = None
    nonparallel: Any = None
    thresholds: str = "flexible"
    scale: str | None = None
    formulas: Mapping[str, str] | None = None
    penalty: Firth | ElasticNet | None = None
    cov: Any = None
    cluster: Any = None
    missing: str = "drop"
    solver: Any = None
    start: Any = None
    max_iter: int | None = None
    tol: float | None = None
    dtype: Any = "float64"
    devices: DeviceSpec = None
    cov_is_default: bool = False

    @classmethod
    def read(cls, family: str | Family, keywords: Mapping[str, Any]) -> "Options":
        known = [field.name for field in fields(cls)[1:-1]]
        for name in keywords.keys() - known:
            raise DataError(f"There is no option {name!r}. {nearest(name, known)}")
        given = cls(as_family(family), **keywords)
        unpenalised = isinstance(given.penalty, ElasticNet) and not given.penalty.alpha
        given = replace(
            given, nonparallel=_read_nonparallel(given.nonparallel), penalty=None if unpenalised else given.penalty
        )
        given._check_values()
        given._check_family()
        given._check_penalty()
        return replace(given, cov=given._covariance_kind(), cov_is_default=given.cov is None)

    @classmethod
    def read_for_batch(cls, family: str | Family, keywords: Mapping[str, Any]) -> "Options":
        options = cls.read(family, keywords)
        if options.start is not None:
            raise DataError("A batch takes no start: each member starts from its own rows.")
        return options

    @property
    def for_members(self) -> "Options":
        """What is left to apply once the rows and levels are settled."""
        settled = ("weights", "sampling_weights", "offset", "cluster", "levels", "reference", "start")
        return replace(self, missing="drop", **dict.fromkeys(settled))

    def for_design(self, design: Design) -> "Options":
        """Proportions without trials have no known variance, so they need the sandwich."""
        if not design.fractional or self.is_robust or isinstance(self.penalty, ElasticNet):
            return self
        if not self.cov_is_default:
            raise DataError(f"cov={self.cov!r} needs the trials behind the proportions. Pass them as weights.")
        return replace(self, cov="sandwich")

    @property
    def for_refits(self) -> "Options":
        """How the fit itself was iterated need not suit other models."""
        return replace(self, tol=None, max_iter=None, solver=None)

    @cached_property
    def needs(self) -> Needs:
        family = self.family
        spaced_by = f"slopes of the {family.title} family" if family.needs_every_level else None
        return Needs(
            family.title,
            family.fixed_levels,
            family.ordinal,
            family.slopes_per_level,
            family.numeric,
            family.counts_events,
            family.has_dispersion,
            flat_cost=family.brackets and not self.nonparallel,
            spaced_by=self.spacing or spaced_by,
        )

    @property
    def spacing(self) -> str | None:
        """The option, if any, that refers to the positions of the splits."""
        if isinstance(self.nonparallel, Mapping) and any(self.nonparallel.values()):
            return "scores of nonparallel"
        return None if self.thresholds == "flexible" else f"{self.thresholds} thresholds"

    @property
    def request(self) -> Request:
        formulas = {SCALE: self.scale} if self.scale is not None else self.formulas or {}
        return Request(
            self.needs,
            self.weights,
            self.sampling_weights,
            self.offset,
            self.cluster,
            formulas,
            self.missing,
            self.levels is not None,
        )

    @property
    def is_robust(self) -> bool:
        """The covariance does not rest on the likelihood being right, so likelihood ratios are not calibrated."""
        return self.cov in ("sandwich", "cluster")

    def __getstate__(self) -> dict[str, Any]:
        """Devices and Optax optimisers belong to a process. Neither changes an answer."""
        return vars(self) | {"devices": None, "solver": self.solver if isinstance(self.solver, str) else None}

    def most_steps(self, first_order: bool = False) -> int:
        return self.max_iter or (_MOST_FIRST_ORDER_STEPS if first_order else newton.MAX_ITER)

    def _check_values(self) -> None:
        check_choice("missing", self.missing, ("drop", "raise"))
        check_choice("thresholds", self.thresholds, ("flexible", "equidistant", "symmetric"))
        if self.max_iter is not None:
            check_count("max_iter", self.max_iter)
        if self.tol is not None and not (isinstance(self.tol, numbers.Real) and 0 < self.tol <= 1):
            raise DataError(f"tol={self.tol!r} should be a positive fraction of a standard error, such as 1e-6.")
        if self.solver is not None and not (hasattr(self.solver, "init") and hasattr(self.solver, "update")):
            check_choice("solver", self.solver, ("newton", "lbfgs"))

    def _check_family(self) -> None:
        family = self.family
        ordinal = {"nonparallel": self.nonparallel, "thresholds": self.thresholds != "flexible", "scale": self.scale}
        for name in (name for name, value in ordinal.items() if value and not family.ordinal):
            raise DataError(
                f"{name} is for the ordinal families, not for {family.title}. Use Cumulative, AdjacentCategory or "
                "ContinuationRatio, which also take two levels."
            )
        if self.offset is not None and family.slopes_per_level:
            raise DataError(f"The {family.title} family takes no offset, as it has a predictor for each level.")
        if family.numeric and (self.levels is not None or self.reference is not None):
            raise DataError(f"The {family.title} family has a numeric response, so it takes no levels or reference.")
        if self.formulas is not None and not (isinstance(self.formulas, Mapping) and family.other_predictors):
            raise DataError("formulas is for a Custom family with several predictors, as in formulas={name: '~ z'}.")
        for name in set(self.formulas or ()) - set(family.other_predictors):
            raise DataError(
                f"formulas names {name!r}, which is no later predictor. {nearest(name, family.other_predictors)}"
            )

    def _check_penalty(self) -> None:
        family, penalty = self.family, self.penalty
        if not isinstance(penalty, Firth | ElasticNet | None):
            raise DataError(f"penalty={penalty!r} should be jg.Firth() or jg.ElasticNet(alpha, l1_ratio).")
        if self.solver not in (None, "newton") and (isinstance(penalty, Firth) or (penalty and penalty.l1_ratio)):
            raise DataError(f"penalty={penalty!r} needs solver='newton'. The others take only a ridge penalty.")
        if not isinstance(penalty, Firth):
            return
        refusals = {
            "the Gaussian family, where it changes nothing": family.has_dispersion,
            "a Custom family, whose expected information is unknown": family.is_opaque,
            "a nonparallel Cumulative model, where it is infinite as curves meet": family.brackets and self.nonparallel,
            "sampling_weights, as it would depend on their scale": self.sampling_weights is not None,
        }
        for reason in (reason for reason, holds in refusals.items() if holds):
            raise DataError(f"Firth() has no meaning with {reason}. ElasticNet also keeps estimates finite.")

    def _covariance_kind(self) -> str:
        robust = [name for name in ("cluster", "sampling_weights") if getattr(self, name) is not None]
        if self.cov is not None:
            check_choice("cov", self.cov, ("observed", "expected", "sandwich"))
            if isinstance(self.penalty, ElasticNet):
                raise DataError("cov has no meaning with ElasticNet, whose estimates have no standard errors.")
            if robust and self.cov != "sandwich":
                raise DataError(f"{robust[0]} needs the sandwich covariance, so leave out cov={self.cov!r}.")
            if self.cov == "expected" and self.family.is_opaque:
                raise DataError(
                    "cov='expected' has no meaning for a Custom family, whose expected information is unknown."
                )
        return "cluster" if self.cluster is not None else "sandwich" if robust else self.cov or "observed"

    def starting_values(self, names: list[str], needed: np.ndarray) -> np.ndarray | None:
        """`start` in the order of `names`. Values that are not `needed` become zero."""
        start = self.start
        if start is None:
            return None
        if isinstance(start, Mapping | pd.Series):
            if set(start.keys()) != set(names):
                raise DataError(f"start and the coefficients differ in {listing(set(start.keys()) ^ set(names))}.")
            start = [start[name] for name in names]
        values = np.asarray(start)
        if values.shape != (len(names),) or values.dtype.kind not in "iuf" or not np.isfinite(values[needed]).all():
            raise DataError(f"start must hold a finite number for each of {len(names)} coefficients: {listing(names)}.")
        return np.where(needed, values, 0.0)


def _read_nonparallel(given: Any) -> Any:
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


def check_seed(seed: Any) -> int:
    """`seed`, or a new one for None."""
    if seed is not None and (not isinstance(seed, numbers.Integral) or int(seed) < 0):
        raise DataError(f"seed={seed!r} should be a whole number that is not negative.")
    return int(np.random.default_rng().integers(2**63) if seed is None else seed)
