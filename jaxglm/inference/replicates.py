"""`Bootstrap`: the replicates, and the intervals that they give."""

import numbers
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special

from jaxglm.core.penalties import ElasticNet
from jaxglm.core.solution import Status
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.placement import precision_scope
from jaxglm.errors import DataError, check_choice, check_level
from jaxglm.inference.influence import row_influence
from jaxglm.inference.resampling import Scheme
from jaxglm.results import html
from jaxglm.results.fit import Fit

BootstrapKind = Literal["pairs", "cluster", "stratified", "parametric", "bayesian"]
IntervalMethod = Literal["percentile", "basic", "bca"]
#: A user's function of the coefficients. It gives a number, an array or a dict of them.
Statistic = Callable[[Any], object]


@dataclass(frozen=True)
class Resampler:
    """A scheme, with the frame's `rows` that the batch holds and their level codes."""

    kind: BootstrapKind
    scheme: Scheme
    rows: np.ndarray
    y: np.ndarray

    def replicate(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The weights and level codes of the `rows`."""
        with jax.default_device(self.scheme.tiling.placement.devices[0]):
            drawn = self.scheme.draw(np.array([number]))
        if drawn.weights is None:
            return np.ones(len(self.rows)), np.asarray(drawn.y).ravel()[: len(self.rows)]
        return np.asarray(drawn.weights, np.float64).ravel()[: len(self.rows)], self.y


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap:
    """The replicates that `bootstrap` returns, with the standard errors and intervals that they give.

    No replicate is ever dropped, because that would narrow the intervals. Each attribute gives a fresh copy.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
        >>> jg.bootstrap(fit, 200, seed=0)
        <Bootstrap (pairs): 200 replicates, 0 not ok>
    """

    _fit: Fit
    _resampler: Resampler
    _results: BatchResults
    _samples: pd.DataFrame
    _estimate: pd.Series
    _jacobian: np.ndarray | None = None  # of a statistic, at the fit; NaN if it has none

    @property
    def samples(self) -> pd.DataFrame:
        """The values of the coefficients, or of the statistic, in every replicate.

        Returns:
            A row for each replicate. Values that diverge are infinite, and those that it cannot identify are NaN.

        Examples:
            >>> import jaxglm as jg
            >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
            >>> replicates = jg.bootstrap(fit, 200, seed=0)
            >>> replicates.samples.shape
            (200, 5)
        """
        return self._samples.copy()

    @property
    def estimate(self) -> pd.Series:
        """The coefficients, or the statistic, of the original fit.

        Returns:
            A value for each column of `samples`.

        Examples:
            >>> import jaxglm as jg
            >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
            >>> replicates = jg.bootstrap(fit, 200, seed=0)
            >>> print(replicates.estimate["party[T.Dem]"].round(2))
            -0.97
        """
        return self._estimate.copy()

    @property
    def se(self) -> pd.Series:
        """The bootstrap standard errors.

        Returns:
            The standard deviation of each column of `samples`, or NaN if any of its values is not finite.

        Examples:
            >>> import jaxglm as jg
            >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
            >>> replicates = jg.bootstrap(fit, 200, seed=0)
            >>> print(replicates.se["party[T.Dem]"].round(1))
            0.1
        """
        samples = self._samples
        return samples.where(np.isfinite(samples)).std(skipna=False).rename("std_error")

    @property
    def status(self) -> pd.Series:
        """How the fit of each replicate ended.

        Returns:
            For each replicate `"ok"`, `"separation"`, `"crossing"`, `"not_converged"`, or `"too_few"` where it lost
            a level.

        Examples:
            >>> import jaxglm as jg
            >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
            >>> replicates = jg.bootstrap(fit, 200, seed=0)
            >>> replicates.status.value_counts().to_dict()
            {'ok': 200}
        """
        return self._results.labelled_status(self._samples.index)

    @property
    def n_failed(self) -> int:
        """How many replicates failed. They are kept in `samples`.

        Returns:
            The number of replicates whose `status` is not `"ok"`.

        Examples:
            >>> import jaxglm as jg
            >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
            >>> replicates = jg.bootstrap(fit, 200, seed=0)
            >>> replicates.n_failed
            0
        """
        return int(np.count_nonzero(self._results.status != Status.OK))

    @property
    def kind(self) -> BootstrapKind:
        """How the replicates were drawn.

        Returns:
            The `kind` that was passed to `bootstrap`, or else the one that it chose.

        Examples:
            >>> import jaxglm as jg
            >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
            >>> replicates = jg.bootstrap(fit, 200, seed=0)
            >>> replicates.kind
            'pairs'
        """
        return self._resampler.kind

    @property
    def seed(self) -> int:
        """The seed that gives these replicates again.

        Returns:
            The `seed` that was passed to `bootstrap`, or else the one that it drew.

        Examples:
            >>> import jaxglm as jg
            >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
            >>> replicates = jg.bootstrap(fit, 200, seed=0)
            >>> replicates.seed
            0
        """
        return self._resampler.scheme.seed

    def weights(self, i: int) -> pd.Series | pd.DataFrame:
        """Draw one replicate again, so that it can be inspected or refitted.

        Args:
            i: The number of the replicate, counting from 0.

        Returns:
            The weight that it gives each row of the fitted table, which includes the row's frequency and sampling
            weight. For a table of counts, and for the parametric bootstrap, it is a DataFrame of counts with a column
            for each level.

        Examples:
            >>> import jaxglm as jg
            >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
            >>> replicates = jg.bootstrap(fit, 200, seed=0)
            >>> print(replicates.weights(7).sum(), fit.nobs)
            835.0 835.0
        """
        if not isinstance(i, numbers.Integral) or not 0 <= i < len(self._samples):
            raise DataError(f"There is no replicate {i!r}; they are numbered 0 to {len(self._samples) - 1}.")
        frame, response = self._fit.inner.problem.frame, self._fit.inner.model.response
        selection = frame.selection
        weights, y = self._resampler.replicate(i)
        table_rows = frame.table_rows()[self._resampler.rows]
        weights = weights if selection.sampling is None else weights * selection.sampling[table_rows]
        if not response.levels:
            if self.kind == "parametric":
                raise DataError("A parametric replicate of a numeric response has new values, not new weights.")
            return pd.Series(np.bincount(table_rows, weights, len(selection.index)), selection.index, name="weight")
        cells = np.zeros((len(selection.index), len(response.levels)))
        np.add.at(cells, (table_rows, np.array(response.model_order)[y]), weights)
        if selection.count_column is None and self.kind != "parametric":
            return pd.Series(cells.sum(axis=1), selection.index, name="weight")
        return pd.DataFrame(cells, selection.index, pd.Index(response.levels))

    def confint(self, level: float = 0.95, method: IntervalMethod = "percentile") -> pd.DataFrame:
        """Compute confidence intervals from the replicates. A NaN replicate counts against each limit.

        Args:
            level: The confidence level.
            method: `"percentile"` takes the quantiles of the replicates, and `"basic"` reflects them about the
                estimate. `"bca"` is Efron's bias-corrected and accelerated interval. Its acceleration comes from each
                unit's influence on the fit, so it needs no refits.

        Returns:
            A row for each column of `samples`, with `conf_low` and `conf_high`.

        Examples:
            >>> import jaxglm as jg
            >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
            >>> replicates = jg.bootstrap(fit, 200, seed=0)
            >>> replicates.confint(0.9, "bca").loc["party[T.Dem]"].round(1).tolist()
            [-1.2, -0.7]
        """
        check_level(level)
        check_choice("method", method, get_args(IntervalMethod))
        samples, estimate = self._samples.to_numpy(), self.estimate.to_numpy()
        tails = np.outer([(1 - level) / 2, (1 + level) / 2], np.ones(len(estimate)))
        with np.errstate(invalid="ignore", divide="ignore"):
            tails = self._corrected(tails, samples, estimate) if method == "bca" else tails
            low, high = _quantile(samples, tails[0], -np.inf), _quantile(samples, tails[1], np.inf)
            if method == "basic":
                low, high = np.where(np.isfinite(estimate), 2 * estimate - [high, low], np.nan)
        return pd.DataFrame({"conf_low": low, "conf_high": high}, self._samples.columns)

    def _corrected(self, tails: np.ndarray, samples: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        """Efron's bias-corrected and accelerated tail probabilities."""
        fit = self._fit
        if fit.inner.estimate.cone is not None or isinstance(fit.penalty, ElasticNet):
            cause = "is separated" if fit.penalty is None else "is shrunk by ElasticNet"
            raise DataError(
                f"BCa intervals need a finite, smooth estimate, and this fit {cause}. Use method='percentile'."
            )
        influence = row_influence(fit.inner)
        if self._jacobian is not None:
            if np.isnan(self._jacobian).all():
                raise DataError("BCa intervals need a statistic that has a derivative. Use method='percentile'.")
            influence = influence @ self._jacobian.T
        influence, counts = self._resampler.scheme.units(influence)
        spread = counts @ influence**2
        acceleration = np.where(spread > 0, counts @ influence**3 / (6 * spread**1.5), 0)
        # Ties count by halves, and NaN replicates on whichever side widens the interval.
        tied = np.isclose(samples, estimate, rtol=1e-7, atol=1e-10)
        below = ((samples < estimate) & ~tied).mean(axis=0) + tied.mean(axis=0) / 2
        bias = special.ndtri([below, below + np.isnan(samples).mean(axis=0)])
        z = bias + special.ndtri(tails)
        return special.ndtr(bias + z / np.maximum(1 - acceleration * z, 0))

    def _repr_html_(self) -> str:
        facts = {
            "Formula": self._fit.formula,
            "Replicates": f"{len(self._samples):,}, {self.n_failed:,} not ok",
            "Limits": "95%, percentile",
        }
        table = pd.concat([self.estimate.rename("estimate"), self.se, self.confint()], axis=1)
        return html.panel(f"Bootstrap ({self.kind})", html.facts(facts), html.table(table))

    def __repr__(self) -> str:
        return f"<Bootstrap ({self.kind}): {len(self._samples):,} replicates, {self.n_failed:,} not ok>"


def bootstrap_of(fit: Fit, resampler: Resampler, results: BatchResults, statistic: Statistic | None) -> Bootstrap:
    """`statistic` is used here and not kept, as the variables that it reads may change."""
    coef = pd.DataFrame(results.coef, pd.RangeIndex(len(results.coef), name="replicate"), results.names)
    if statistic is None:
        return Bootstrap(fit, resampler, results, coef, fit.coef)
    estimate = apply_statistic(statistic, fit.coef.to_frame().T).iloc[0]
    jacobian = np.full((len(estimate), coef.shape[1]), np.nan)
    with precision_scope(), suppress(TypeError, ValueError, NotImplementedError):  # only BCa needs it
        jacobian[:] = jax.jacfwd(lambda coef: _flattened(statistic(coef))[0])(fit.coef.fillna(0).to_numpy())
    return Bootstrap(fit, resampler, results, apply_statistic(statistic, coef), estimate, jacobian)


def apply_statistic(statistic: Statistic, coef: pd.DataFrame) -> pd.DataFrame:
    """`statistic` of each row of coefficients. It is NaN where they all are."""
    try:
        with precision_scope():
            with suppress(AttributeError), np.errstate(all="ignore"):
                statistic(coef.to_numpy()[0])  # JAX would clamp an index that is out of range
            names = _flattened(statistic(jnp.asarray(coef.to_numpy()[0])))[1]
            values = np.array(jax.vmap(lambda row: _flattened(statistic(row))[0])(jnp.asarray(coef.to_numpy())))
    except (TypeError, IndexError) as error:
        raise DataError(
            f"statistic must be a JAX function of an array of {coef.shape[1]} coefficients: {error}"
        ) from error
    values[coef.isna().all(axis=1).to_numpy()] = np.nan
    return pd.DataFrame(values, coef.index, pd.Index(names))


def _flattened(value: object) -> tuple[jax.Array, list[str]]:
    parts = value if isinstance(value, Mapping) else {"statistic": value}
    arrays = {str(name): jnp.asarray(part, float) for name, part in parts.items()}
    names = [f"{name}[{i}]" if array.ndim else name for name, array in arrays.items() for i in range(array.size)]
    return jnp.concatenate([array.ravel() for array in arrays.values()]), names


def _quantile(samples: np.ndarray, probability: np.ndarray, nan_as: float) -> np.ndarray:
    """NumPy's default quantile of each column, extended to infinite values."""
    ordered = np.sort(np.where(np.isnan(samples), nan_as, samples), axis=0)
    position = np.nan_to_num(probability) * (len(ordered) - 1)
    columns = np.arange(ordered.shape[1])
    below, above = ordered[np.floor(position).astype(int), columns], ordered[np.ceil(position).astype(int), columns]
    between = below + position % 1 * (above - below)
    quantile = np.where(np.isfinite(between), between, below if nan_as < 0 else above)
    return np.where(np.isnan(samples).all(axis=0) | np.isnan(probability), np.nan, quantile)
