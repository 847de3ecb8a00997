"""`scan`: its options, and the way of the candidates from their store to the table of results."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from jaxglm.core.families import Matched
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.progress import ProgressBar, progress_bar
from jaxglm.engine.threads import serial_blas
from jaxglm.errors import DataError, check_choice, listing, warn
from jaxglm.formula import partitions
from jaxglm.formula.candidates import Candidates, StoredCandidates
from jaxglm.inference.scan.columns import ColumnScan
from jaxglm.inference.scan.findings import Findings, Test
from jaxglm.inference.scan.interaction import Interaction
from jaxglm.inference.scan.null import CANDIDATE, NullModel
from jaxglm.inference.scan.rare import RareScan
from jaxglm.inference.scan.table import Columns, scan_columns
from jaxglm.inference.validity import check_fit, require_errors, require_likelihood
from jaxglm.results.fit import Fit
from jaxglm.results.fits import Fits
from jaxglm.results.wald import Adjustment, adjusted


@serial_blas
def scan(
    fit: Fit | Fits,
    candidates: Any,
    test: Test | None = None,
    *,
    firth: bool = False,
    interact: str | None = None,
    adjust: Adjustment | None = None,
    missing_value: float | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Add each column of `candidates` to a model in turn, and test it.

    Args:
        fit: The model without the candidates, which must still have its rows. With the `Fits` of `fit_outcomes`,
            every outcome is tested in one read of the candidates.
        candidates: A table, or an array of shape (rows, candidates), with the rows of the fitted table; int8 is the
            quickest. It may be sparse, memory-mapped, a Dask array, or anything with `shape` and column slices.
        test: `"wald"`, whose statistic is z; or `"lr"` or `"score"`, whose statistics are chi-squared.
            The score test fits nothing, its estimate is one Newton step from zero, and its small p-values come from
            the saddlepoint approximation. The default is `"lr"`, or `"wald"` for a penalised fit or a sandwich. With a
            sandwich, a candidate that rests on too few clusters or rows has no test and the status `"too_few"`.
            Where `fit.df_test` is finite, t and F replace z and chi-squared; for `Gaussian` all three tests are one,
            and the default shows it as t.
        firth: Whether to give Firth's estimate and the penalised likelihood-ratio test where the ordinary estimate is
            infinite, or the carriers are at most 500 and a twentieth of the rows. The column `firth` marks those.
        interact: A term of the model. Further columns test each candidate's product with it, and both jointly.
        adjust: `"holm"` or `"bh"` adds `p_adjusted`, which allows for all the tests in the table.
        missing_value: A code that stands for a missing value, as NaN does. Such a row is left out
            for that candidate only.
        progress: Whether long work shows a progress bar.

    Returns:
        A row for each candidate, or for each outcome and candidate: `estimate`, `std_error`, `statistic`, `p_value`,
        `neg_log10_p`, `nobs`, `carriers`, which counts the rows where it is not zero, and `status`. Under
        `Categorical` or `nonparallel=True` a candidate has several slopes. The test is then chi-squared for all of
        them, and they are in further columns such as `estimate: level`.

    Examples:
        >>> import jaxglm as jg
        >>> data = jg.datasets.mental()
        >>> fit = jg.fit("impairment ~ 1", data, "cumulative")
        >>> jg.scan(fit, data[["ses", "life"]]).p_value.round(2).to_dict()
        {'ses': 0.14, 'life': 0.01}
    """
    if adjust is not None:
        check_choice("adjust", adjust, get_args(Adjustment))
    plans = [_Plan.of(null, test, firth, interact, missing_value) for null in _null_fits(fit)]
    stored = StoredCandidates.read(candidates, plans[0].rare.null.problem.frame.table)
    if stored.is_dask:
        parts = [_as_task(stored, columns) for columns in stored.slices()]
        by_chunk = partitions.each(partial(_scan_part, plans), parts)
    else:
        with progress_bar(len(stored.names) * len(plans), "candidates", progress) as bar:
            by_chunk = [[plan.run(chunk, bar) for plan in plans] for chunk in stored.chunks(reused=len(plans) > 1)]
    found = [chunk[place] for place in range(len(plans)) for chunk in by_chunk]
    table = pd.concat([pd.DataFrame(part.columns) for part in found], ignore_index=True)
    degenerate = np.concatenate([part.degenerate for part in found])
    table.index = stored.names if isinstance(fit, Fit) else _pairs(fit.keys()[fit.inner.has_fit], stored.names)
    table["degenerate"] = degenerate
    if isinstance(fit, Fits) and not fit.inner.has_fit.all():
        table = _with_failed_outcomes(table, fit, stored.names)
    if infinite := list(dict.fromkeys(name for part in found for name in part.infinite)):
        warn(f"Some candidates hold an infinite value, and have no test: {listing(infinite, 5)}.")
    if adjust is not None:
        for column in table.columns[table.columns.str.endswith("p_value")]:
            table[column.replace("p_value", "p_adjusted")] = adjusted(table[column].to_numpy(), adjust)
    return _labelled(table)


class _Part(NamedTuple):
    """The results of one chunk of candidates for one null model."""

    columns: Columns
    degenerate: np.ndarray
    infinite: list[Any]


@dataclass(frozen=True)
class _Plan:
    """What is to be done with each chunk for one null model."""

    rare: RareScan
    test: Test
    interaction: Interaction | None
    missing_value: float | None

    @classmethod
    def of(cls, fit: Fit, test: Test | None, firth: bool, interact: str | None, missing_value: float | None) -> "_Plan":
        fit.inner.problem_for("scan")
        null, test = NullModel(fit.inner), _checked_test(fit, test, firth, interact)
        if not null.has_one_slope and firth:
            raise DataError(
                "scan(firth=True) needs one slope for each candidate, so not Categorical or nonparallel=True."
            )
        rare = RareScan(null, "wald" if fit.family.is_quadratic else test, firth)
        return cls(rare, test, None if interact is None else Interaction(null, interact), missing_value)

    def run(self, chunk: StoredCandidates, bar: ProgressBar | None = None) -> _Part:
        null, by_likelihood = self.rare.null, self.rare.test == "lr"
        source = Candidates.of(chunk, null.table_rows, self.missing_value)
        found = Findings(null, len(source.names), null.wide.names, bar)
        ColumnScan(self.rare, source, found).run()
        levels = [name.removesuffix(f": {CANDIDATE}") for name in null.wide.names]
        columns = scan_columns(found, self.test, by_likelihood, levels)
        if self.rare.firth:
            columns["firth"] = found.firth
        if self.interaction is not None:
            columns |= self.interaction.columns(source, found, by_likelihood)
        return _Part(columns, found.results.degenerate, source.names[sorted(source.infinite)].tolist())


def _checked_test(fit: Fit, test: Test | None, firth: bool, interact: str | None) -> Test:
    model = fit.inner.model
    if test is None:
        needs_wald = model.options.is_robust or fit.penalty is not None or fit.family.has_dispersion
        test = "wald" if needs_wald and not firth else "lr"
    check_choice("test", test, get_args(Test))
    require_errors(fit, "scan")
    if interact is not None or firth or test == "score":
        model.options.check_batchable("scan with interact, firth or test='score'")
    if isinstance(fit.family, Matched) and model.options.is_robust:
        raise DataError("scan does not take matched sets with cov='sandwich'. Refit without it.")
    if test != "wald" and not firth and fit.family.has_dispersion and not fit.family.is_quadratic:
        raise DataError(f"scan(test={test!r}) does not allow for the dispersion of {fit.family}. Use test='wald'.")
    if test != "wald":
        tool = "scan(firth=True)" if firth else f"scan(test={test!r})"
        require_likelihood(fit, tool, "test='wald'")
        if fit.penalty is not None:
            raise DataError(f"{tool} does not take a penalised fit. Use test='wald', or a fit without the penalty.")
    if test == "score" and fit.status == "crossing":
        raise DataError("The score test needs probabilities, and this fit has crossing curves. Use test='lr'.")
    if firth and (test != "lr" or interact is not None):
        raise DataError("scan(firth=True) gives the penalised likelihood-ratio test: it takes no other, nor interact.")
    is_special = fit.family.has_dispersion or fit.family.other_predictors or fit.family.bounds or model.form.may_cross
    if firth and (is_special or not model.form.has_limits):
        raise DataError(f"scan(firth=True) is not available for this {fit.family.title} model. Leave out firth.")
    if interact is not None and test == "score":
        raise DataError("scan(interact=) has no score test. Use test='lr' or test='wald'.")
    return test


def _null_fits(fit: Fit | Fits) -> list[Fit]:
    if not isinstance(fit, Fits):
        check_fit(fit)
        return [fit]
    if fit.inner.shared.members != "outcomes":
        raise DataError("scan takes the Fits of fit_outcomes only. For other batches, scan one member: fits[key].")
    if not fit.inner.has_fit.any():
        raise DataError("scan needs a null model, but none of the outcomes has a fit. See status.")
    return [Fit(fit.inner.member(number)) for number in np.flatnonzero(fit.inner.has_fit).tolist()]


def _as_task(stored: StoredCandidates, columns: slice) -> Any:
    from dask.delayed import delayed

    return delayed(StoredCandidates.loaded)(stored.values[:, columns], stored.names[columns])


@serial_blas
def _scan_part(plans: list[_Plan], chunk: StoredCandidates) -> list[_Part]:
    return [plan.run(chunk) for plan in plans]


def _pairs(outcomes: pd.Index, names: pd.Index) -> pd.MultiIndex:
    return pd.MultiIndex.from_product([outcomes, names], names=["outcome", "candidate"])


def _with_failed_outcomes(table: pd.DataFrame, fits: Fits, names: pd.Index) -> pd.DataFrame:
    """Their rows take the status of the null model."""
    kept = fits.inner.has_fit.repeat(len(names))
    whole = table.set_axis(np.flatnonzero(kept)).reindex(range(len(kept))).set_axis(_pairs(fits.keys(), names))
    statuses = fits.inner.results.status.repeat(len(names))
    for column in table.columns[[dtype.kind != "f" for dtype in table.dtypes]]:
        filled = np.where(kept, whole[column], statuses if column.endswith("status") else 0)
        whole[column] = filled.astype(table[column].to_numpy().dtype)
    return whole


def _labelled(table: pd.DataFrame) -> pd.DataFrame:
    """With words for the statuses, and a warning of the candidates that are not ok."""
    results, degenerate = BatchResults(len(table), []), table.pop("degenerate").to_numpy()
    for column in table.columns.intersection(["status", "interaction_status"]):
        results.status, is_main = table[column].to_numpy(), column == "status"
        results.degenerate = degenerate & is_main
        results.warn_of_failures(table.index, "candidates" if is_main else "interactions")
        table[column] = results.labelled_status(table.index).array
    return table
