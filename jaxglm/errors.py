"""The errors and warnings that jaxglm raises."""

import inspect
import numbers
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

_INNER_PACKAGES = ("jaxglm", "contextlib", "formulaic", "functools")


class Error(Exception):
    """Base of every error that jaxglm raises."""


class DataError(Error, ValueError):
    """The data, the formula or an option cannot be used as given."""


class TooFewLevels(DataError):
    """The rows lack levels that the model needs. In a batch, this marks the member instead."""


class ConvergenceError(Error):
    """The iteration stopped short of the maximum."""


class FitWarning(UserWarning):
    """A result was returned, but it needs the reader's attention."""


def warn(message: str) -> None:
    """Issue a `FitWarning` that points at the user's call."""
    frame, depth = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _INNER_PACKAGES:
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, FitWarning, stacklevel=depth)


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values, for a message."""
    shown = [repr(value) for value in islice(values, most + 1)]
    return ", ".join(shown if len(shown) <= most else [*shown[:most], "..."])


def plain_spelling(text: object) -> str:
    """Remove what a reader would overlook: case, outer spaces, invisible characters and Unicode form."""
    return re.sub("[\u00ad\u200b\ufeff]", "", unicodedata.normalize("NFKC", str(text))).strip().casefold()


def nearest(name: object, choices: Iterable[object]) -> str:
    """Write a sentence that names the choice of which `name` is a misspelling, or else lists them.

    Being similar is not enough, as "logit" is another model than "log".
    """
    typed, choices = plain_spelling(name), list(choices)
    close = [choice for choice in choices if plain_spelling(choice) == typed]
    close = close or [choice for choice in choices if _is_slip(typed, plain_spelling(choice))]
    return f"Did you mean {close[0]!r}?" if len(close) == 1 else f"The choices are {listing(choices, 20)}."


def _is_slip(typed: str, meant: str) -> bool:
    """Tell whether two letters are swapped, or a longer word has one wrong after the first. Digits always matter."""
    start = _n_alike(typed, meant)
    end = _n_alike(typed[start:][::-1], meant[start:][::-1])
    wrong, right = typed[start : len(typed) - end], meant[start : len(meant) - end]
    if any(map(str.isdigit, wrong + right)):
        return False
    is_swap = len(wrong) == 2 and wrong == right[::-1]
    return is_swap or (start > 0 and max(len(wrong), len(right)) == 1 and min(len(typed), len(meant)) >= 4)


def _n_alike(one: str, other: str) -> int:
    """Count the characters of their common start."""
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def check_choice(option: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise DataError(f"{option}={value!r} is not known. {nearest(value, choices)}")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional part, so that a missing package names the extra that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"Install jaxglm's {extra} extra, in a clone with: pip install '.[{extra}]'"
        raise ModuleNotFoundError(f"jaxglm.{extra} needs {error.name}. {advice}", name=error.name) from error


def check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise DataError(f"{name}={value!r} should be a positive whole number.")


def check_level(level: float) -> None:
    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise DataError(f"level={level!r} should lie between 0 and 1, such as 0.95.")
