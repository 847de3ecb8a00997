"""The errors and warnings that jaxglm raises."""

import difflib
import numbers
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class Error(Exception):
    """Base of every error that jaxglm raises."""


class DataError(Error, ValueError):
    """The data, the formula or an option cannot be used as given."""


class ConvergenceError(Error):
    """The iteration stopped short of the maximum."""


class FitWarning(UserWarning):
    """A result was returned, but it needs the reader's attention."""


def warn(message: str) -> None:
    """Issue a `FitWarning` that points at the user's call."""
    frame, depth = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("jaxglm", "contextlib"):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, FitWarning, stacklevel=depth)


def listing(values: Iterable[object], most: int = 8) -> str:
    """The first few values, quoted, for a message."""
    shown = [repr(value) for value in islice(values, most + 1)]
    return ", ".join(shown if len(shown) <= most else [*shown[:most], "..."])


def nearest(name: object, choices: Iterable[object]) -> str:
    """A sentence that names the closest choice, or lists them when none is close."""
    by_spelling = {str(choice).casefold(): choice for choice in choices}
    close = difflib.get_close_matches(str(name).casefold(), by_spelling, n=1)
    if close:
        return f"Did you mean {by_spelling[close[0]]!r}?"
    return f"The choices are {listing(by_spelling.values(), 12)}."


def check_choice(option: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise DataError(f"{option}={value!r} is not known. {nearest(value, choices)}")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the imports of an optional part."""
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
