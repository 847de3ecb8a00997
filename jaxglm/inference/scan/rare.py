"""The tests of rare candidates, from the rows in which they are not zero."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from jaxglm.core.solution import Status
from jaxglm.engine.batch.driver import FEW_MEMBERS
from jaxglm.engine.threads import parallel_map
from jaxglm.formula.candidates import Candidates
from jaxglm.inference.scan.carriers import CarrierFits
from jaxglm.inference.scan.findings import Findings, Test, in_chunks
from jaxglm.inference.scan.null import NullModel
from jaxglm.inference.scan.saddlepoint import CENTRE, Saddlepoint

# Carriers and missing values may be in this share of the rows, up to a number that bounds the memory.
_RARE_SHARE, _MOST_ROWS = 1 / 16, 8192
_FIRTH_SHARE, _MOST_FIRTH_CARRIERS = 1 / 20, 500
_SMALL_TABLE = 2**13
_READ_AT_ONCE, _FITTED_AT_ONCE = 1024, 128


@dataclass(frozen=True)
class RareScan:
    """Whatever it cannot settle stays pending."""

    null: NullModel
    test: Test
    firth: bool

    @cached_property
    def saddlepoint(self) -> Saddlepoint:
        return Saddlepoint(self.null)

    @cached_property
    def _fits(self) -> dict[bool, CarrierFits]:
        return {firth: CarrierFits(self.null, firth) for firth in (False, True)}

    @property
    def is_one_step(self) -> bool:
        """Whether sums at the null fit give the whole answer for a candidate without missing values."""
        model = self.null.model
        is_plain = not (model.options.is_robust or model.spec.is_penalised) and model.placement.dtype == np.float64
        return self.null.has_one_slope and is_plain and (self.test == "score" or model.form.family.is_quadratic)

    def needs_firth(self, carriers: np.ndarray) -> np.ndarray:
        return self.firth & (carriers <= min(_FIRTH_SHARE * len(self.null.used), _MOST_FIRTH_CARRIERS))

    def run(self, source: Candidates, found: Findings) -> None:
        if not (self.is_one_step or self._fits[False].applies):
            return
        for wave in in_chunks(source.numbers, 8 * _READ_AT_ONCE):
            parts = []
            for numbers, values in parallel_map(lambda some: rare_among(self.null, source, some), _to_read(wave)):
                parts += [(numbers[some], values[some]) for some in in_chunks(np.arange(len(numbers)), _FITTED_AT_ONCE)]
            if parts:  # the first fills the caches, which the threads would each compute
                self._settle(found, *parts[0])
                list(parallel_map(lambda part: self._settle(found, *part), parts[1:]))

    def _settle(self, found: Findings, numbers: np.ndarray, values: Any) -> None:
        null, missing = self.null, np.isnan(values.data)
        known = _like(values, np.where(missing, 0, values.data))
        found.carriers[numbers] = _like(values, known.data != 0).sum(axis=1)
        found.nobs[numbers] -= _like(values, missing) @ null.problem.frequencies
        has_gaps = _like(values, missing).sum(axis=1) > 0
        live = _like(values, (known.data != 0) & null.is_live[values.indices]).sum(axis=1)
        found.results.mark(numbers[live == 0], Status.TOO_FEW)
        linear, curvature = known @ null.terms.linear, known.power(2) @ null.terms.curvature
        left = live > 0
        if self.is_one_step:
            found.keep_scores(null, numbers[left & ~has_gaps], linear[left & ~has_gaps], curvature[left & ~has_gaps])
            left &= has_gaps

        agreement = known.sign() @ (null.ends * null.is_live).astype(float)
        limits = np.sign(agreement) * (np.abs(agreement) == live) * (self.test != "score")
        scale = np.maximum(abs(known).max(axis=1).toarray().ravel(), 1e-300)
        with np.errstate(all="ignore"):
            step = np.nan_to_num(linear[:, 0] / curvature * scale)
        # Beyond a unit, the likelihood of a rare event is far from a parabola.
        start = np.where(np.abs(step) > 1, np.sign(step) * np.log1p(np.abs(step)), step)
        scaled = _like(values, values.data / scale.repeat(np.diff(values.indptr)))
        penalised = self.needs_firth(found.carriers[numbers]) | (self.firth & (limits != 0))
        for firth, fits in self._fits.items():
            own = np.flatnonzero(left & (penalised == firth))
            # A few fits of a small table take less time than a program takes to compile.
            if fits.applies and len(own) and (len(numbers) > FEW_MEMBERS or len(null.used) > _SMALL_TABLE):
                arguments = scaled[own], scale[own], start[own], limits[own] * (not firth), has_gaps[own] | firth
                self._fit(fits, found, numbers[own], *arguments)

        if self.test == "score" and self.saddlepoint.applies:
            z = found.results.coef[numbers, 0] / np.sqrt(found.results.cov[numbers, 0, 0])
            for place in np.flatnonzero(np.abs(z) > CENTRE):
                cells = slice(*known.indptr[place : place + 2])
                found.log_p[numbers[place]] = self.saddlepoint.log_p(z[place], known.data[cells], known.indices[cells])

    def _fit(
        self,
        fits: CarrierFits,
        found: Findings,
        numbers: np.ndarray,
        values: Any,
        scale: np.ndarray,
        slopes: np.ndarray,
        limits: np.ndarray,
        has_own_null: np.ndarray,
    ) -> None:
        """`limits` is the sign of an infinite slope, whose carriers drop out of the likelihood, and otherwise zero."""
        count, is_score = len(numbers), self.test == "score"
        around, certain = fits.at_centre(count), np.ones(count, bool)
        start, null_value = np.pad(around.params, [(0, 0), (0, 1)]), around.value.copy()
        if len(own := np.flatnonzero(has_own_null & (self.test != "wald"))):
            near = fits.at_centre(len(own))
            without = fits.maximise(values[own], start[own], np.zeros(len(own), bool), near)
            start[own], null_value[own], certain[own] = np.nan_to_num(without.params), without.value, without.certain
            for part, new in zip(around, near, strict=True):
                part[own] = new

        start[:, -1] = 0 if is_score else slopes * (limits == 0)
        kept = _like(values, np.where(limits.repeat(np.diff(values.indptr)) == 0, values.data, np.nan))
        best = fits.maximise(kept, start, limits == 0, around, steps=not is_score)
        with np.errstate(invalid="ignore"):
            slope = best.params[:, -1]
            slope = np.sign(slope) * best.decrement * np.sqrt(best.variance) if is_score else slope
            slope, variance = np.where(limits, limits * np.inf, slope), np.where(limits, np.nan, best.variance)
        sure = certain & best.certain
        numbers, status = numbers[sure], np.where(limits[sure], Status.SEPARATION, Status.OK)
        found.results.loglik[numbers], found.null_loglik[numbers] = best.value[sure], null_value[sure]
        found.firth[numbers] = fits.firth
        found.keep(numbers, (slope / scale)[sure], (variance / scale**2)[sure], status)


def _to_read(numbers: np.ndarray) -> list[np.ndarray]:
    return in_chunks(numbers, min(_READ_AT_ONCE, max(len(numbers) // 2, _FITTED_AT_ONCE)))


def rare_among(null: NullModel, source: Candidates, numbers: np.ndarray) -> tuple[np.ndarray, Any]:
    return source.rare(numbers, int(min(_RARE_SHARE * len(null.used), _MOST_ROWS)))


def _like(values: Any, data: np.ndarray) -> Any:
    """Other numbers in the cells of a sparse array."""
    return sparse.csr_array((data, values.indices, values.indptr), values.shape)
