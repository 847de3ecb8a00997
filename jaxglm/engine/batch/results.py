"""The results of a batch as they come in: from the driver, or from single fits."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxglm.core.solution import Status
from jaxglm.engine.batch.kernel import MemberFits
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.problem import Problem
from jaxglm.engine.progress import ProgressBar
from jaxglm.engine.separation.reduction import Limit
from jaxglm.engine.single import Estimate
from jaxglm.engine.threads import parallel_map
from jaxglm.errors import ConvergenceError, DataError, TooFewLevels, listing, warn
from jaxglm.formula.limits import MAX_PARAMETERS, fits_in_memory

_PENDING = -1
# The order in which a warning counts them.
_FAILURES = (Status.SEPARATION, Status.CROSSING, Status.BOUNDARY, Status.NOT_CONVERGED, Status.TOO_FEW)


class BatchResults:
    """A row for each member and a column for each of `names`. Whatever is not filled in stays NaN."""

    NUMBERS = ("coef", "cov", "loglik", "deviance", "df")

    def __init__(
        self, n_members: int, names: list[str], bar: ProgressBar | None = None, keeps_cov: bool = True
    ) -> None:
        if keeps_cov and (len(names) > MAX_PARAMETERS or not fits_in_memory(8 * n_members * len(names) ** 2)):
            raise DataError(
                f"The covariances of {n_members:,} members with {len(names):,} coefficients each are over the limit "
                "of what one batch can hold. Use fewer terms, or fit the members in several calls."
            )
        self.names = pd.Index(names)
        self.coef = np.full((n_members, len(names)), np.nan)
        self.cov = np.full((n_members if keeps_cov else 0, len(names), len(names)), np.nan)
        self.loglik, self.deviance = np.full((2, n_members), np.nan)
        self.df = np.full(n_members, np.inf)  # of t
        #: For likelihood-ratio tests. Like those, they are not to be had once the rows are gone.
        self.n_params, self.dispersion = np.full(n_members, np.nan), np.ones(n_members)
        self.status = np.full(n_members, _PENDING, np.int8)  # each is a `Status`
        self.degenerate = np.zeros(n_members, bool)  # some coefficient rests on one cluster
        #: For members whose `coef` the driver left incomplete: a point of the limit, and any `Limit` that goes with it.
        self.finite_part: dict[int, np.ndarray] = {}
        self.finite_cov: dict[int, np.ndarray] = {}
        self.limits: dict[int, Limit] = {}
        self._position = {name: position for position, name in enumerate(names)}
        self._bar = bar

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_bar": None}

    def keep(self, numbers: np.ndarray, names: list[str], fits: MemberFits) -> None:
        """Record members from the driver, whose coefficients have these `names`."""
        found, absent = fits.solution, ~fits.estimated
        coef, cov = found.params, found.cov if len(self.cov) else None
        absent = absent if fits.signs is None else absent | (fits.signs != 0)
        if absent.any():
            if len(self.cov):
                self._keep_limits(numbers, names, fits, np.asarray(absent.any(axis=1)))
            coef = np.where(absent, np.nan, coef)
            if fits.signs is not None:
                coef = np.where(np.abs(fits.signs) == 1, np.copysign(np.inf, fits.signs), coef)
            cov = None if cov is None else np.where(absent[:, None] | absent[:, :, None], np.nan, cov)
        self._keep_coefficients(numbers, names, np.asarray(coef), None if cov is None else np.asarray(cov))
        self.loglik[numbers], self.deviance[numbers], self.df[numbers] = found.loglik, fits.deviance, fits.df_test
        undetermined = 0 if fits.limits is None else np.array([limit.n_undetermined for limit in fits.limits])
        self.n_params[numbers] = fits.estimated.sum(axis=1) - undetermined
        self.dispersion[numbers] = 1 if fits.dispersion is None else fits.dispersion
        self.mark(numbers, np.asarray(found.status))

    def _keep_limits(self, numbers: np.ndarray, names: list[str], fits: MemberFits, incomplete: np.ndarray) -> None:
        finite, own = BatchResults(int(incomplete.sum()), self.names.tolist()), fits.of_members(incomplete).solution
        cov = None if own.cov is None else np.asarray(own.cov)
        finite._keep_coefficients(np.arange(len(own.params)), names, np.asarray(own.params), cov)
        self.finite_part.update(zip(numbers[incomplete].tolist(), finite.coef, strict=True))
        self.finite_cov.update(zip(numbers[incomplete].tolist(), finite.cov, strict=True))
        if fits.limits is not None:
            self.limits.update(zip(numbers.tolist(), fits.limits, strict=True))

    def _keep_single(self, number: np.ndarray, fitted: FittedModel) -> None:
        model, cov = fitted.model, fitted.cov[None] if len(self.cov) else None
        self._keep_coefficients(number, model.names, fitted.coef[None], cov)
        self.loglik[number], self.deviance[number] = fitted.statistics.loglik, -2 * fitted.estimate.loglik
        self.df[number], self.n_params[number] = model.df_test, model.n_params
        self.dispersion[number] = fitted.statistics.dispersion
        if cov is not None:
            self.degenerate[number] = any(
                model.names[place] in self._position for place in np.flatnonzero(fitted.degenerate)
            )

    def _keep_coefficients(
        self, numbers: np.ndarray, names: list[str], coef: np.ndarray, cov: np.ndarray | None
    ) -> None:
        if names == list(self._position):
            self.coef[numbers] = coef
            if cov is not None:
                self.cov[numbers] = cov
            return
        source = [place for place, name in enumerate(names) if name in self._position]
        target = np.array([self._position[names[place]] for place in source], int)
        self.coef[np.ix_(numbers, target)] = coef[:, source]
        if cov is not None:
            self.cov[np.ix_(numbers, target, target)] = cov[:, source][:, :, source]

    def take_over(self, numbers: np.ndarray, other: "BatchResults") -> None:
        for name in (*self.NUMBERS, "status", "degenerate"):
            getattr(self, name)[numbers] = getattr(other, name)

    def mark(self, numbers: np.ndarray, status: Status | np.ndarray) -> None:
        self.status[numbers] = status
        if self._bar is not None:
            self._bar.update(len(numbers))

    def pending(self, among: np.ndarray | None = None) -> np.ndarray:
        return np.flatnonzero(self.status == _PENDING) if among is None else among[self.status[among] == _PENDING]

    def fit_singly(
        self,
        problem_of: Callable[[int], Problem],
        among: np.ndarray | None = None,
        solve: Callable[[int, Problem], Estimate] | None = None,
    ) -> None:
        """Fit each pending member by itself, by default as `fit` would. The members are spread over the cores."""

        def status_of(number: int) -> Status:
            try:
                problem = problem_of(number)
            except TooFewLevels:
                return Status.TOO_FEW
            try:
                fitted = FittedModel.of(problem, solve and solve(number, problem))
                self._keep_single(np.array([number]), fitted)
                return fitted.status
            except (ConvergenceError, DataError):
                return Status.NOT_CONVERGED

        numbers = self.pending(among)
        for number, status in zip(numbers[:, None], parallel_map(status_of, numbers.tolist()), strict=True):
            self.mark(number, status)

    def labelled_status(self, keys: pd.Index) -> pd.Series:
        labels = np.array([status.label for status in Status], object)
        return pd.Series(labels[self.status], keys, name="status", dtype=str)

    def warn_of_failures(
        self, keys: pd.Index, members: str, incomplete: np.ndarray | np.bool_ | bool = False, advice: str = ""
    ) -> None:
        """One warning for all. `incomplete` members are sound, but lack some coefficients."""
        failed = self.status != Status.OK
        sentences = []
        if failed.any():
            counts = Counter(self.status[failed].tolist())
            causes = ", ".join(f"{counts[status]:,} {status.label}" for status in _FAILURES if counts[status])
            sentences.append(
                f"{failed.sum():,} of {len(keys):,} {members} are not ok ({causes}): {listing(keys[failed], 5)}. "
                f"See status. {advice}".strip()
            )
        if (lacking := incomplete & ~failed).any():
            sentences.append(
                f"In {lacking.sum():,} of {len(keys):,} {members} some coefficients are NaN, as their rows lack a "
                f"level or a column does not vary: {listing(keys[lacking], 5)}."
            )
        if self.degenerate.any():
            sentences.append(
                f"In {self.degenerate.sum():,} of {len(keys):,} {members} some standard errors are NaN, as their "
                f"estimates rest on too few clusters or rows for a sandwich: {listing(keys[self.degenerate], 5)}."
            )
        if sentences:
            warn(" ".join(sentences))
