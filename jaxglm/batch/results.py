"""The results of a batch as they come in: from the driver, or from single fits."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.batch.kernel import Solved
from jaxglm.design.limits import MAX_PARAMETERS, fits_in_memory
from jaxglm.design.response import TooFewLevels
from jaxglm.errors import ConvergenceError, DataError, listing, warn
from jaxglm.model.estimate import Estimate, estimate
from jaxglm.model.model import Model
from jaxglm.model.result import Fit

STATUSES = ("ok", "separation", "crossing", "not_converged", "too_few")
OK, SEPARATION, CROSSING, NOT_CONVERGED, TOO_FEW = range(len(STATUSES))
_PENDING = -1


class Results:
    """A row for each member and a column for each of `names`. Whatever is not filled in stays NaN."""

    NUMBERS = ("coef", "cov", "loglik", "deviance", "df")

    def __init__(self, n_members: int, names: list[str], bar: Any = None, keeps_cov: bool = True) -> None:
        if keeps_cov and (len(names) > MAX_PARAMETERS or not fits_in_memory(8 * n_members * len(names) ** 2)):
            raise DataError(
                f"The covariances of {n_members:,} members with {len(names):,} coefficients each are over the limit "
                "of what one batch can hold. Use fewer terms, or fit the members in several calls."
            )
        self.names = pd.Index(names)
        self.coef = np.full((n_members, len(names)), np.nan)
        self.cov = np.full((n_members if keeps_cov else 0, len(names), len(names)), np.nan)
        self.loglik, self.deviance = np.full((2, n_members), np.nan)
        self.df = np.full(n_members, np.inf)
        self.codes = np.full(n_members, _PENDING, np.int8)
        self.degenerate = np.zeros(n_members, bool)  # some coefficient rests on one cluster
        self._position = {name: position for position, name in enumerate(names)}
        self._bar = bar

    def keep(self, numbers: np.ndarray, names: list[str], solved: Solved, status: int = OK) -> None:
        """Record members whose coefficients have these `names`."""
        coef, cov, absent = solved.params, solved.cov if len(self.cov) else None, ~solved.estimated
        if absent.any():
            coef = np.where(absent, np.nan, coef)
            cov = None if cov is None else np.where(absent[:, None] | absent[:, :, None], np.nan, cov)
        if names == list(self._position):
            self.coef[numbers] = coef
            if cov is not None:
                self.cov[numbers] = cov
        else:
            source = [place for place, name in enumerate(names) if name in self._position]
            target = np.array([self._position[names[place]] for place in source], int)
            self.coef[np.ix_(numbers, target)] = coef[:, source]
            if cov is not None:
                self.cov[np.ix_(numbers, target, target)] = cov[:, source][:, :, source]
        self.loglik[numbers], self.deviance[numbers], self.df[numbers] = solved.loglik, solved.deviance, solved.df
        self.mark(numbers, np.where(solved.crossing, CROSSING, status))

    def take_over(self, numbers: np.ndarray, other: "Results") -> None:
        for name in (*self.NUMBERS, "codes", "degenerate"):
            getattr(self, name)[numbers] = getattr(other, name)

    def mark(self, numbers: np.ndarray, status: Any) -> None:
        self.codes[numbers] = status
        if self._bar is not None:
            self._bar.update(len(numbers))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bar": None}

    def pending(self, among: np.ndarray | None = None) -> np.ndarray:
        return np.flatnonzero(self.codes == _PENDING) if among is None else among[self.codes[among] == _PENDING]

    def settle(
        self,
        model_of: Callable[[int], Model],
        among: np.ndarray | None = None,
        solve: Callable[[int, Model], Estimate] = lambda _, model: estimate(model.problem, model.options),
    ) -> None:
        """Fit each pending member by itself."""
        for number in self.pending(among)[:, None]:
            try:
                model = model_of(int(number[0]))
            except TooFewLevels:
                self.mark(number, TOO_FEW)
                continue
            try:
                fit = Fit(model, solve(int(number[0]), model))
                coef, cov = fit._coef[None], fit._cov[None] if len(self.cov) else None
            except (ConvergenceError, DataError):
                self.mark(number, NOT_CONVERGED)
            else:
                solved = Solved(coef, cov, np.ones(coef.shape, bool), fit.loglik, fit.deviance, fit.df_test, False)
                self.keep(number, model.names, solved, STATUSES.index(fit.status))
                if cov is not None:
                    self.degenerate[number] = fit._names[fit._degenerate].isin(self.names).any()

    def status(self, keys: pd.Index) -> pd.Series:
        return pd.Series(np.array(STATUSES, object)[self.codes], keys, name="status", dtype=str)

    def warn_of_failures(self, keys: pd.Index, members: str, incomplete: Any = False, advice: str = "") -> None:
        """One warning for all. `incomplete` members are sound, but lack some coefficients."""
        failed = self.codes != OK
        sentences = []
        if failed.any():
            counts = Counter(self.codes[failed].tolist())
            causes = ", ".join(f"{count:,} {STATUSES[code]}" for code, count in sorted(counts.items()))
            sentences.append(
                f"{failed.sum():,} of {len(keys):,} {members} are not ok ({causes}): {listing(keys[failed], 5)}. "
                f"See status. {advice}".strip()
            )
        if (incomplete := incomplete & ~failed).any():
            sentences.append(
                f"In {incomplete.sum():,} of {len(keys):,} {members} some coefficients are NaN, as their rows lack a "
                f"level or a column does not vary: {listing(keys[incomplete], 5)}."
            )
        if self.degenerate.any():
            sentences.append(
                f"In {self.degenerate.sum():,} of {len(keys):,} {members} some standard errors are NaN, as their "
                f"estimates rest on too few clusters or rows for a sandwich: {listing(keys[self.degenerate], 5)}."
            )
        if sentences:
            warn(" ".join(sentences))
