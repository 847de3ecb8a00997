"""The families, one to a file."""

from jaxglm.core.families.adjacent_category import AdjacentCategory
from jaxglm.core.families.base import Family, Predictors
from jaxglm.core.families.bernoulli import Bernoulli
from jaxglm.core.families.beta import Beta
from jaxglm.core.families.categorical import Categorical
from jaxglm.core.families.continuation_ratio import ContinuationRatio
from jaxglm.core.families.cumulative import Cumulative
from jaxglm.core.families.custom import Custom
from jaxglm.core.families.gamma import Gamma
from jaxglm.core.families.gaussian import Gaussian
from jaxglm.core.families.matched import Matched
from jaxglm.core.families.mean import MeanFamily
from jaxglm.core.families.negative_binomial import NegativeBinomial
from jaxglm.core.families.numeric import NumericFamily
from jaxglm.core.families.poisson import Poisson
from jaxglm.core.families.tweedie import Tweedie
from jaxglm.core.families.zero_inflated import ZeroInflated
from jaxglm.core.snapshot import Snapshot
from jaxglm.errors import DataError, check_choice

__all__ = [
    "BY_NAME",
    "AdjacentCategory",
    "Bernoulli",
    "Beta",
    "Categorical",
    "ContinuationRatio",
    "Cumulative",
    "Custom",
    "Family",
    "Gamma",
    "Gaussian",
    "Matched",
    "MeanFamily",
    "NegativeBinomial",
    "NumericFamily",
    "Poisson",
    "Predictors",
    "Tweedie",
    "ZeroInflated",
    "as_family",
]

BY_NAME: dict[str, Family] = {
    "bernoulli": Bernoulli(),
    "categorical": Categorical(),
    "cumulative": Cumulative(),
    "adjacent_category": AdjacentCategory(),
    "continuation_ratio": ContinuationRatio(),
    "gaussian": Gaussian(),
    "poisson": Poisson(),
    "quasipoisson": Poisson(quasi=True),
    "quasibinomial": Bernoulli(quasi=True),
    "negative_binomial": NegativeBinomial(),
    "zero_inflated": ZeroInflated(),
    "gamma": Gamma(),
    "beta": Beta(),
}


def as_family(family: str | Family) -> Family:
    """The family that the user means, with any functions of theirs read as they are now."""
    if isinstance(family, Family):
        family.check()
        return family.with_functions(Snapshot.of)
    if isinstance(family, type) and issubclass(family, Family):
        raise DataError(f"Pass an instance of the family: {family.__name__}(), with the parentheses.")
    if isinstance(family, str) and family == "tweedie":
        raise DataError("The Tweedie family needs its power, as in jg.Tweedie(1.5).")
    check_choice("family", family, BY_NAME)
    return BY_NAME[family]
