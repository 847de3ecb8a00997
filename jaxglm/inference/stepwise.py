"""`step`: choosing terms by an information criterion."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.structure import term_named
from jaxglm.engine.threads import parallel_map, serial_blas
from jaxglm.errors import ConvergenceError, DataError, check_choice, listing, warn
from jaxglm.inference.refit import Refit, Submodels, widened, with_terms
from jaxglm.inference.validity import require_likelihood, require_probabilities
from jaxglm.results.fit import Fit

Direction = Literal["backward", "forward", "both"]
_TIE = 1e-7


def step(
    fit: Fit,
    direction: Direction = "backward",
    scope: str | Sequence[str] | None = None,
    criterion: Literal["aic", "bic"] = "aic",
    *,
    keep: Sequence[str] = (),
) -> Fit:
    """Add or drop one term at a time while that lowers the criterion, as R's `step` and `MASS::stepAIC` do.

    An interaction is only in a model with its margins, and all the models use the same rows.

    Args:
        fit: The model to start from.
        direction: `"backward"`, `"forward"` or `"both"`.
        scope: Further terms that may be added, as a right side such as `"~ a * b"` or a list. Without it,
            `"forward"` starts from no terms and chooses among the fit's own.
        criterion: `"aic"` or `"bic"`.
        keep: Terms that are never dropped.

    Returns:
        The chosen model, whose `path` lists the moves. Its standard errors and p-values do not allow for the selection.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses * life", jg.datasets.mental(), "cumulative")
        >>> jg.step(fit).formula
        'impairment ~ ses + life'
    """
    variables = capture_context(1) or {}
    require_likelihood(fit, "step", "wald_test, or penalty_path to select terms")
    require_probabilities(fit, "step")
    check_choice("direction", direction, ("backward", "forward", "both"))
    check_choice("criterion", criterion, ("aic", "bic"))
    if fit.penalty is not None:
        raise DataError("step does not take a Firth() fit, whose penalty changes with the terms. See drop1.")
    if np.isnan(fit.aic):
        raise DataError(f"step needs an AIC, which the family {fit.family} does not give here. Use drop1.")
    if scope is not None and direction == "backward":
        raise DataError("scope holds terms to add, which direction='backward' never does. Use 'both', or see keep.")
    kept = [term_named(fit.terms, name, "keep") for name in ([keep] if isinstance(keep, str) else keep)]
    with serial_blas:
        largest = fit.inner if scope is None else FittedModel.of(widened(fit.inner.problem, scope, variables, "scope"))
        models = Submodels(largest)
        from_nothing = scope is None and direction == "forward"
        first = [
            term
            for term in largest.model.design.terms
            if term in fit.terms
            and (not from_nothing or any(models.factors[term] <= models.factors[one] for one in kept))
        ]
        terms, path = _search(models, first, kept, direction, criterion)
        chosen = FittedModel.of(with_terms(largest.problem, terms))
    chosen.warn_of_status()
    return Fit(replace(chosen, path=path))


def _search(
    models: Submodels, terms: list[str], kept: list[str], direction: Direction, criterion: str
) -> tuple[list[str], pd.DataFrame]:
    """The terms at which the search ends, and its moves."""
    model, candidates = models.fitted.model, models.fitted.model.design.terms
    cost, has_intercept = 2 if criterion == "aic" else np.log(model.nobs), model.design.intercept

    def score(refit: Refit) -> float:
        return cost * (refit.n_params + model.form.family.has_dispersion) - 2 * refit.loglik

    def toggled(term: str) -> list[str]:
        return [other for other in candidates if (other in terms) != (other == term)]

    def refit(terms: list[str], near: Refit) -> Refit:
        return models.without([term for term in candidates if term not in terms], near)

    current, failed = refit(terms, models.full), set()
    if np.isnan(current.loglik):
        raise ConvergenceError(f"The model that step starts from has the status {current.status.label}.")
    path = [("start", "", current.n_params, score(current))]
    while True:
        drops = [term for term in models.droppable(terms) if term not in kept and (has_intercept or len(terms) > 1)]
        adds = [term for term in models.addable(terms) if term in candidates]
        moves = drops * (direction != "forward") + adds * (direction != "backward")
        refits = list(parallel_map(lambda term, near=current: refit(toggled(term), near), moves))
        failed |= {term for term, one in zip(moves, refits, strict=True) if np.isnan(one.loglik)}
        # A term that is aliased throughout goes at no cost.
        gains = [
            np.nan_to_num(score(current) - score(one), nan=-np.inf) + 2 * _TIE * (term in terms)
            for term, one in zip(moves, refits, strict=True)
        ]
        if not moves or max(gains) <= _TIE:
            break
        term, current = moves[int(np.argmax(gains))], refits[int(np.argmax(gains))]
        path.append(("drop" if term in terms else "add", term, current.n_params, score(current)))
        terms = toggled(term)
    if failed:
        warn(f"step passed over some moves of {listing(sorted(failed))}, as the model crossed or did not converge.")
    return terms, pd.DataFrame(path, columns=pd.Index(["action", "term", "n_params", criterion]))
