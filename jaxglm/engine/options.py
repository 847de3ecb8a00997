"""The options that every way of fitting shares."""

import numbers
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxglm.core import newton
from jaxglm.core.covariance import ROBUST
from jaxglm.core.families import Bernoulli, Family, Matched, MeanFamily, NumericFamily, as_family
from jaxglm.core.model_options import ModelKeywords, ModelOptions, check_names, firth_refusal
from jaxglm.core.penalties import ElasticNet, Firth
from jaxglm.engine.placement import DeviceSpec, Precision, portable, precision_scope
from jaxglm.errors import DataError, check_choice, check_count, listing
from jaxglm.formula.design import Design
from jaxglm.formula.reading import Request
from jaxglm.formula.response import Needs

#: The name of a column, or a value for each row.
PerRow = Any

#: For the solvers that use no Hessian.
_MOST_FIRST_ORDER_STEPS = 2000


class FitKeywords(ModelKeywords, total=False):
    weights: PerRow
    sampling_weights: PerRow
    precision_weights: PerRow
    offset: PerRow
    exposure: PerRow
    levels: Sequence[Hashable] | None
    reference: Hashable
    dispersion: Literal["pearson"] | None
    cov: Literal["observed", "expected", "sandwich"] | None
    cluster: PerRow
    matched: PerRow
    missing: Literal["drop", "raise"]
    solver: Any
    start: Any
    max_iter: int | None
    tol: float | None
    dtype: Precision
    devices: DeviceSpec


@dataclass(frozen=True)
class Options(ModelOptions):
    """The model's options, and those for its rows, its covariance and its solver. `cov` names the kind in use."""

    weights: PerRow = None
    sampling_weights: PerRow = None
    offset: PerRow = None
    levels: Sequence[Hashable] | None = None
    reference: Hashable = None
    cov: Any = None
    cluster: PerRow = None
    missing: str = "drop"
    solver: Any = None
    start: Any = None
    max_iter: int | None = None
    tol: float | None = None
    dtype: Precision = "float64"
    devices: DeviceSpec = None
    cov_is_default: bool = False
    #: `offset` holds an exposure, whose log is the offset.
    has_exposure: bool = False

    @classmethod
    def of_fit(cls, family: str | Family, keywords: Mapping[str, Any]) -> "Options":
        """From the user's `FitKeywords`."""
        check_names(keywords, FitKeywords.__annotations__)
        own = {name: value for name, value in keywords.items() if name not in ModelKeywords.__annotations__}
        of_model = {name: value for name, value in keywords.items() if name not in own}
        with precision_scope():
            if (dispersion := own.pop("dispersion", None)) is not None:
                check_choice("dispersion", dispersion, ("pearson",))
                family = as_family(family).with_dispersion()
            model = ModelOptions.read(family, of_model, own.get("offset") is not None)
        precision, exposure, sets = (own.pop(name, None) for name in ("precision_weights", "exposure", "matched"))
        given = cls(**vars(model), **own).with_precision(precision).with_exposure(exposure).with_sets(sets)
        return given.checked()

    def checked(self) -> "Options":
        """With the kind of covariance settled, once the values are known to suit each other."""
        self._check_values()
        return replace(self, cov=self._covariance_kind(), cov_is_default=self.cov is None)

    @classmethod
    def of_batch(cls, family: str | Family, keywords: Mapping[str, Any]) -> "Options":
        options = cls.of_fit(family, keywords)
        if options.start is not None:
            raise DataError("A batch takes no start: each member starts from its own rows.")
        return options

    @property
    def needs_single_fits(self) -> bool:
        """The driver of a batch knows neither matched sets nor the dispersion of a table of counts."""
        return isinstance(self.family, Matched) or (self.family.has_dispersion and not self.family.numeric)

    def check_batchable(self, tool: str) -> None:
        """For a tool that cannot do with single fits."""
        if isinstance(self.family, Matched):
            raise self.family.refusal(tool)
        if self.family.has_dispersion and not self.family.numeric:
            raise DataError(f"{tool} does not take Bernoulli with dispersion='pearson'. Use cov='sandwich'.")

    def with_precision(self, precision: PerRow) -> "Options":
        """They take the place of sampling weights, as neither kind is a frequency. The family tells which."""
        family = self.family
        if precision is None:
            is_stale = isinstance(family, MeanFamily) and self.sampling_weights is not None
            return replace(self, family=replace(family, precision_weighted=False)) if is_stale else self
        if not (isinstance(family, MeanFamily) and family.has_dispersion):
            raise DataError(
                f"precision_weights is for Gaussian, Gamma, Tweedie and 'quasipoisson', not for {family.title}. For "
                "counts use exposure, and for the trials behind proportions use weights."
            )
        if self.sampling_weights is not None:
            raise DataError("Give precision_weights or sampling_weights, not both. For a survey, pass their product.")
        return replace(self, family=replace(family, precision_weighted=True), sampling_weights=precision)

    def with_exposure(self, exposure: PerRow) -> "Options":
        if exposure is None:
            return self
        if not (
            self.family.has_log_link or (self.family.fixed_levels and getattr(self.family, "link", "") == "cloglog")
        ):
            raise DataError(f"exposure needs a log link, which the family {self.family} does not have. See offset.")
        if self.offset is not None:
            raise DataError("Give exposure or offset, not both. Add the log of the exposure to the offset.")
        return replace(self, offset=exposure, has_exposure=True)

    def with_sets(self, sets: PerRow) -> "Options":
        """Matched sets take the place of clusters, as both are groups of rows. The family tells which."""
        if sets is None:
            return self
        if self.family not in (Bernoulli(), Matched()):
            raise DataError(f"matched needs Bernoulli with the logit link, not the family {self.family}.")
        others = {name: getattr(self, name) is not None for name in ("weights", "sampling_weights", "cluster")}
        others |= {"Firth": isinstance(self.penalty, Firth), "that solver": self.solver not in (None, "newton")}
        for name in (name for name, is_given in others.items() if is_given):
            raise DataError(f"matched does not work with {name}. Leave out one of the two.")
        return replace(self, family=Matched(), cluster=sets)

    @property
    def for_members(self) -> "Options":
        """What is left to apply once the rows and levels are settled."""
        settled = ("weights", "sampling_weights", "offset", "cluster", "levels", "reference", "start")
        return replace(self, missing="drop", **dict.fromkeys(settled))

    def for_design(self, design: Design) -> "Options":
        """Proportions without trials have no known variance, so they need the sandwich."""
        if (
            not design.fractional
            or self.is_robust
            or self.family.has_dispersion
            or isinstance(self.penalty, ElasticNet)
        ):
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
            check_numbers=family.check_response if isinstance(family, NumericFamily) else None,
        )

    @property
    def spacing(self) -> str | None:
        """The option, if any, that refers to the positions of the splits."""
        if isinstance(self.nonparallel, Mapping) and any(self.nonparallel.values()):
            return "scores of nonparallel"
        return None if self.thresholds == "flexible" else f"{self.thresholds} thresholds"

    @property
    def request(self) -> Request:
        return Request(
            self.needs,
            self.weights,
            self.sampling_weights,
            self.offset,
            self.cluster,
            self.other_formulas,
            self.missing,
            self.levels is not None,
            has_precision=self.family.has_precision_weights,
            has_exposure=self.has_exposure,
        )

    @property
    def is_robust(self) -> bool:
        """The covariance does not rest on the likelihood being right, so likelihood ratios are not calibrated."""
        return self.cov in ROBUST

    def __getstate__(self) -> dict[str, Any]:
        """Devices and Optax optimisers belong to a process. Neither changes an answer."""
        return vars(self) | {
            "devices": portable(self.devices),
            "solver": self.solver if isinstance(self.solver, str) else None,
        }

    def most_steps(self, first_order: bool = False) -> int:
        return self.max_iter or (_MOST_FIRST_ORDER_STEPS if first_order else newton.MAX_ITER)

    def _check_values(self) -> None:
        family, penalty = self.family, self.penalty
        check_choice("missing", self.missing, ("drop", "raise"))
        if self.max_iter is not None:
            check_count("max_iter", self.max_iter)
        if self.tol is not None and not (isinstance(self.tol, numbers.Real) and 0 < self.tol <= 1):
            raise DataError(f"tol={self.tol!r} should be a positive fraction of a standard error, such as 1e-6.")
        if self.solver is not None and not (hasattr(self.solver, "init") and hasattr(self.solver, "update")):
            check_choice("solver", self.solver, ("newton", "lbfgs"))
        if family.numeric and (self.levels is not None or self.reference is not None):
            raise DataError(f"The {family.title} family has a numeric response, so it takes no levels or reference.")
        if self.solver not in (None, "newton") and (isinstance(penalty, Firth) or (penalty and penalty.l1_ratio)):
            raise DataError(f"penalty={penalty!r} needs solver='newton'. The others take only a ridge penalty.")
        if self.solver not in (None, "newton") and family.bounds:
            raise DataError(f"The family {family} needs solver='newton', as its maximum may lie on a boundary.")
        if isinstance(penalty, Firth) and self.sampling_weights is not None:
            raise firth_refusal("sampling_weights, as it would depend on their scale")

    def _covariance_kind(self) -> str:
        is_matched = isinstance(self.family, Matched)
        names = ["cluster"] if self.family.has_precision_weights else ["cluster", "sampling_weights"]
        robust = [name for name in names if getattr(self, name) is not None and not is_matched]
        if self.cov is not None:
            check_choice("cov", self.cov, ("observed", "expected", "sandwich"))
            if isinstance(self.penalty, ElasticNet):
                raise DataError("cov has no meaning with ElasticNet, whose estimates have no standard errors.")
            if robust and self.cov != "sandwich":
                raise DataError(f"{robust[0]} needs the sandwich covariance, so leave out cov={self.cov!r}.")
            if self.cov == "expected" and not self.family.has_expected_information:
                raise DataError(
                    f"cov='expected' has no meaning for a {self.family.title} family, whose expected information is "
                    "unknown."
                )
        if is_matched:  # the two kinds of information are the same, and the sets are the units of the sandwich
            return "sandwich" if self.cov == "sandwich" else "observed"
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


def check_seed(seed: Any) -> int:
    """`seed`, or a new one for None."""
    if seed is not None and (not isinstance(seed, numbers.Integral) or int(seed) < 0):
        raise DataError(f"seed={seed!r} should be a whole number that is not negative.")
    return int(np.random.default_rng().integers(2**63) if seed is None else seed)
