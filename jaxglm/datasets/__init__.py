"""A few small published tables. Each call returns a new DataFrame, with its factors as Categoricals."""

import pandas as pd

__all__ = ["admissions", "alligators", "ideology", "mental"]


def _counts(counts: list[int], ordered: str | None = None, **factors: list[str]) -> pd.DataFrame:
    """A row for each combination of the factors' levels, the last factor varying fastest."""
    table = pd.MultiIndex.from_product(list(factors.values()), names=list(factors)).to_frame(index=False)
    types = {name: pd.CategoricalDtype(levels, ordered=name == ordered) for name, levels in factors.items()}
    return table.astype(types).assign(count=counts)


def admissions() -> pd.DataFrame:
    """Binary: 4,526 graduate applicants at Berkeley in 1973. Columns `department`, `sex`, `admitted`, `count`.

    From Bickel, Hammel and O'Connell (1975), Science 187, 398-404, as tabulated in R's `UCBAdmissions`.
    """
    return _counts(
        [313, 512, 19, 89, 207, 353, 8, 17, 205, 120, 391, 202, 279, 138, 244, 131, 138, 53, 299, 94, 351, 22, 317, 24],
        department=list("ABCDEF"),
        sex=["Male", "Female"],
        admitted=["no", "yes"],
    )


def alligators() -> pd.DataFrame:
    """Nominal: the primary food of 219 Florida alligators. Columns `lake`, `size`, `food`, `count`.

    `size` is small up to 2.3 metres. From Agresti, *Categorical Data Analysis* (2002), summed over sex.
    """
    return _counts(
        [
            *[23, 4, 2, 2, 8, 7, 0, 1, 3, 5, 5, 11, 1, 0, 3, 13, 8, 6, 1, 0],
            *[5, 11, 2, 1, 5, 8, 7, 6, 3, 5, 16, 19, 1, 2, 3, 17, 1, 0, 1, 3],
        ],
        lake=["Hancock", "Oklawaha", "Trafford", "George"],
        size=["small", "large"],
        food=["Fish", "Invertebrate", "Reptile", "Bird", "Other"],
    )


def ideology() -> pd.DataFrame:
    """Ordinal: political ideology by party, for 835 people. Columns `party`, `ideology`, `count`.

    From Agresti, *An Introduction to Categorical Data Analysis*.
    """
    return _counts(
        [30, 46, 148, 84, 99, 80, 81, 171, 41, 55],
        ordered="ideology",
        party=["Rep", "Dem"],
        ideology=["Socialist", "Liberal", "Moderate", "Conservative", "Libertarian"],
    )


def mental() -> pd.DataFrame:
    """Ordinal: mental impairment of 40 adults in Alachua County, Florida. Columns `impairment`, `ses`, `life`.

    `ses` is 1 for high socioeconomic status, and `life` is an index of major life events.
    From Agresti, *An Introduction to Categorical Data Analysis*.
    """
    sizes = {"Well": 12, "Mild": 12, "Moderate": 7, "Impaired": 9}
    impairment = [level for level, size in sizes.items() for _ in range(size)]
    return pd.DataFrame(
        {
            "impairment": pd.Categorical(impairment, categories=list(sizes), ordered=True),
            "ses": [int(digit) for digit in "111101011100" + "101011011011" + "0100100" + "111000100"],
            "life": [int(digit) for digit in "194320133712" + "563182559331" + "0439643" + "827544889"],
        }
    )
