"""`Sampler`: new responses from a fit, for `simulate` and the parametric bootstrap."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxglm.core.families.numeric import Draw, NumericFamily
from jaxglm.core.form import ModelForm
from jaxglm.engine.placement import precision_scope
from jaxglm.engine.predicted import LINK, of_used_rows
from jaxglm.engine.problem import Problem
from jaxglm.errors import DataError
from jaxglm.formula.limits import fits_in_memory
from jaxglm.inference.validity import require_probabilities
from jaxglm.results.fit import Fit

_MOST_UNITS = 10**8
# A table of rows by levels is gathered, reordered and labelled, with a copy each time.
_COPIES_OF_TABLE = 3


@dataclass(frozen=True)
class Sampler:
    """A draw has a value for each of `rows`, which are positions among the rows used.

    It is the response of one unit, so a row of frequency f is there f times. But with levels it is cheaper to
    have such a row once for each level, in `y`, and to draw their counts.
    """

    form: ModelForm
    rows: np.ndarray
    y: np.ndarray
    #: The linear predictor of a numeric response; else probabilities, which are cumulative unless counts are drawn.
    values: np.ndarray
    dispersion: float | np.ndarray
    #: The frequency of each row used, where counts are drawn.
    totals: np.ndarray | None

    @classmethod
    def of(cls, fit: Fit, tool: str, by_unit: bool = False) -> "Sampler":
        """Prepare to draw from `fit`. With `by_unit`, a draw is never of counts. Errors name `tool`."""
        require_probabilities(fit, tool)
        problem, estimate, form = fit.inner.problem, fit.inner.estimate, fit.inner.model.form
        totals, y = _whole_frequencies(problem, tool), problem.data.y[problem.data.used_rows]
        form.family.check_distribution()
        by_unit = by_unit or form.family.numeric or bool((totals == 1).all())
        rows = units_of(problem, tool) if by_unit else np.arange(len(totals))
        if form.family.numeric:
            z = np.hstack([z for _, z in of_used_rows(problem, estimate, LINK)])
            return cls(form, rows, y[rows], z[:, rows], fit.dispersion / problem.precisions[rows], None)
        check_table_fits(tool, len(rows), form.n_levels, "Group the levels of the response, or fit fewer rows.")
        probs = np.hstack([probs for _, probs in of_used_rows(problem, estimate)])
        if np.isnan(probs).any():
            raise DataError(f"{tool} needs probabilities for every row, but separation leaves some of them open.")
        probs = probs / probs.sum(axis=0)
        if by_unit:
            return cls(form, rows, y[rows], probs[:-1].cumsum(axis=0)[:, rows], 1, None)
        return cls(form, rows.repeat(form.n_levels), np.tile(np.arange(form.n_levels), len(rows)), probs, 1, totals)

    @property
    def draws_counts(self) -> bool:
        return self.totals is not None

    @cached_property
    def _of_numbers(self) -> Draw | None:
        family = self.form.family
        return family.sampler(self.values, self.dispersion) if isinstance(family, NumericFamily) else None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_of_numbers"}

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        if self._of_numbers is not None:
            with precision_scope():
                return self._of_numbers(generator)
        if self.totals is not None:
            return generator.multinomial(self.totals, self.values.T).ravel()
        return (generator.random(len(self.rows)) >= self.values).sum(axis=0)


def units_of(problem: Problem, tool: str) -> np.ndarray:
    """Positions among the rows used, each as often as its frequency."""
    totals = _whole_frequencies(problem, tool)
    if totals.sum() > _MOST_UNITS:
        raise DataError(f"{tool} would have {totals.sum():,} units, over the limit of {_MOST_UNITS:,}.")
    return np.arange(len(totals)).repeat(totals)


def check_table_fits(tool: str, n_rows: int, n_columns: int, remedy: str) -> None:
    """Refuse at once a result that memory cannot hold."""
    n_bytes = _COPIES_OF_TABLE * 8 * n_rows * n_columns
    if not fits_in_memory(n_bytes):
        raise DataError(
            f"{tool} needs a table of {n_rows:,} by {n_columns:,} values, and {n_bytes / 1e9:.1f} GB to make it, "
            f"which is too much for this machine's memory. {remedy}"
        )


def _whole_frequencies(problem: Problem, tool: str) -> np.ndarray:
    if problem.frame.selection.has_fractional_weights():
        raise DataError(f"{tool} needs whole units, but some weights are fractional.")
    return np.rint(problem.frequencies).astype(np.int64)
