"""Likelihood-ratio tests: `anova` and `drop1`."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.core.solution import Status
from jaxglm.engine.batch.fitted import FittedBatch
from jaxglm.engine.fitted import no_rows
from jaxglm.engine.threads import parallel_map, serial_blas
from jaxglm.errors import DataError
from jaxglm.inference.nesting import check_nested
from jaxglm.inference.refit import Submodels
from jaxglm.inference.tables import table_of_tests
from jaxglm.inference.validity import require_likelihood, require_probabilities
from jaxglm.results.fit import Fit
from jaxglm.results.fits import Fits


@serial_blas
def anova(*fits: Fit) -> pd.DataFrame:
    """Compare nested models on the same rows by likelihood-ratio tests.

    Each row tests a model against the one before it. An ordinal model may be compared with a `Categorical` one, as
    is customary; unless it is a special case of it, `note` says that the test is approximate.

    With a dispersion it is the F test, with the largest model's dispersion, and `statistic / df` is F.

    A Poisson model may be compared with a negative binomial one, and either with its `ZeroInflated` version. The
    smaller lies on the boundary of the larger, so the p-value is from an equal mixture of chi-squared distributions on
    `df` and `df - 1` degrees of freedom (Self and Liang, 1987).

    Args:
        *fits: Two or more fits, in order from the fewest parameters to the most.

    Returns:
        A row for each model: `statistic`, `df`, `p_value`, `n_params`, `loglik`, `aic`, `formula` and `note`.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> smaller = jg.fit("impairment ~ life", jg.datasets.mental(), "cumulative")
        >>> jg.anova(smaller, fit).p_value.round(4).tolist()
        [nan, 0.0641]
    """
    if len(fits) < 2:
        raise DataError("anova compares two or more fits. To test the terms of one, use drop1.")
    for fit in fits:
        require_likelihood(fit, "anova", "wald_test on the larger model")
        require_probabilities(fit, "anova")
        if fit.penalty is not None:
            raise DataError("anova cannot compare Firth() fits, whose penalties differ. drop1 keeps the penalty fixed.")
    exact = [True, *(check_nested(small.inner.problem, large.inner.problem) for small, large in pairwise(fits))]
    loglik, n_params = (np.array([getattr(fit, name) for fit in fits], float) for name in ("loglik", "n_params"))
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = -np.diff([fit.deviance for fit in fits], prepend=np.nan) / fits[-1].dispersion
    on_boundary = np.array([False, *(small.family in large.family.special_cases for small, large in pairwise(fits))])
    table = table_of_tests(
        pd.RangeIndex(len(fits), name="model"),
        statistic,
        np.diff(n_params, prepend=np.nan),
        fits[-1].df_test,
        n_params=n_params,
        loglik=loglik,
        aic=[fit.aic for fit in fits],
        formula=[fit.formula or " + ".join(fit.terms) for fit in fits],
        note=np.select([on_boundary, exact], ["test on a boundary", ""], "approximate: the models are not nested"),
    )
    statistic, df = table["statistic"].to_numpy(), table["df"].to_numpy()
    # Where the larger model's own maximum is on the boundary, the statistic is zero but for rounding.
    fewer = np.where(df > 1, special.chdtrc(df - 1, statistic), 0)
    mixed = np.where(statistic < 1e-7, 1, (table["p_value"] + fewer) / 2)
    return table.assign(p_value=np.where(on_boundary, mixed, table["p_value"]))


@serial_blas
def drop1(fit: Fit | Fits) -> pd.DataFrame:
    """Test each term that is in no higher-order term by the likelihood ratio, as R's `drop1(test="LRT")` does.

    Under `Firth` the ratio is of penalised likelihoods, with the full model's penalty, as in R's `logistf`.
    With a dispersion it is the F test, with the model's dispersion, and `statistic / df` is F.

    Args:
        fit: The model with all of the terms, or a batch of them.

    Returns:
        A row for each term: `statistic`, `df` and `p_value`, and the `aic` and `status` of the model without it.
        For a batch, the member is the first index, and one that has no fit gives NaN.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.drop1(fit).p_value.round(4).to_dict()
        {'ses': 0.0641, 'life': 0.0053}
    """
    if isinstance(fit, Fits):
        return _drop1_of_members(fit.inner)
    require_likelihood(fit, "drop1", "wald_test")
    require_probabilities(fit, "drop1")
    models = Submodels(fit.inner)
    terms, full = models.droppable(models.factors), models.full
    refits = list(parallel_map(lambda term: models.without([term], full), terms))
    statistic = np.array([2 * (full.loglik - refit.loglik) for refit in refits])
    df = np.array([full.n_params - refit.n_params for refit in refits])
    aic = fit.aic + statistic - 2 * df if fit.penalty is None else np.nan
    if fit.family.has_dispersion:
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = np.array([refit.deviance - full.deviance for refit in refits]) / fit.dispersion
    return table_of_tests(
        pd.Index(terms, name="term"),
        statistic,
        df,
        fit.df_test,
        aic=aic,
        status=[refit.status.label for refit in refits],
    )


def _drop1_of_members(batch: FittedBatch) -> pd.DataFrame:
    """The model without each term is one more batch, unless that would change the penalty or the other columns."""
    if batch.members is None:
        raise no_rows("drop1")
    full, options, usable = batch.results, batch.shared.options, (Status.OK, Status.SEPARATION)
    if not len(numbers := np.flatnonzero(np.isin(full.status, usable))):
        raise DataError("drop1 has nothing to test, as no member has a fit. See status.")
    example = Fit(batch.member(int(numbers[0])))
    require_likelihood(example, "drop1", "wald_test")
    models, labels = Submodels(example.inner), np.array([status.label for status in Status], object)
    terms = models.droppable(models.factors)
    statistic, df, aic = np.full((3, len(batch.keys), len(terms)), np.nan)
    status = labels[full.status, None].repeat(len(terms), axis=1)
    if models.keeps_coding and options.penalty is None:
        term_of = np.array([regressor.label for regressor in batch.shared.design.regressors])
        for turn, term in enumerate(terms):
            small = batch.members.without(term_of == term)
            status[numbers, turn] = labels[small.status[numbers]]
            df[numbers, turn] = (full.n_params - small.n_params)[numbers]
            both = numbers[np.isin(small.status[numbers], usable)]
            statistic[both, turn] = (small.deviance - full.deviance)[both] / full.dispersion[both]
            aic[both, turn] = 2 * (small.n_params + options.family.has_dispersion - small.loglik)[both]
    else:
        tables = parallel_map(lambda number: drop1(Fit(batch.member(number))), numbers.tolist())
        for number, table in zip(numbers, tables, strict=True):
            for values, name in ((statistic, "statistic"), (df, "df"), (aic, "aic"), (status, "status")):
                values[number] = table[name].reindex(terms).to_numpy()
    index, df_test = batch.index_by(terms, "term"), full.df.repeat(len(terms))
    return table_of_tests(index, statistic.ravel(), df.ravel(), df_test, aic=aic.ravel(), status=status.ravel())
