"""Writing and reading a saved model."""

import hashlib
import json
import os
from pathlib import Path
from uuid import uuid4

import numpy as np

from jaxglm.engine.batch.fitted import FittedBatch
from jaxglm.engine.fitted import FittedModel
from jaxglm.errors import DataError
from jaxglm.io.batch import restored_batch, stored_batch
from jaxglm.io.checks import Stored, check_types, require
from jaxglm.io.fit import restored_fit, stored_fit
from jaxglm.io.plain import from_plain, plain_fields

VERSION = 2

# What Python, NumPy and pandas raise at values that make no sense.
_FAULTS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, SyntaxError, RecursionError)


def save(path: str | os.PathLike[str], fitted: FittedModel | FittedBatch) -> None:
    """Write the file at one stroke, so that a failure leaves any older file as it was."""
    kind, stored = ("Fit", stored_fit(fitted)) if isinstance(fitted, FittedModel) else ("Fits", stored_batch(fitted))
    content = plain_fields({"format": "jaxglm", "version": VERSION, "kind": kind, **stored})
    text = json.dumps(content | {"sha256": _checksum(content)}, allow_nan=False)
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid4().hex}.part")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> FittedModel | FittedBatch:
    """Read a file that `save` wrote, in this or an earlier version. No code from the file is run.

    Raises:
        DataError: The file is damaged, is from a later version, or holds an expression that is not allowed.
    """
    text = Path(path).read_bytes()
    try:
        _check_envelope(json.loads(text))
        stored = json.loads(text, object_hook=from_plain)
        with np.errstate(all="ignore"):
            return restored_fit(stored) if stored["kind"] == "Fit" else restored_batch(stored)
    except DataError as error:
        raise DataError(f"Cannot load {path}. {error}") from error
    except _FAULTS as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DataError(
            f"{path} is truncated, damaged or edited: {fault}. Restore it from a copy, or save the model again."
        ) from error


def _check_envelope(content: object) -> None:
    if not isinstance(content, dict) or content.get("format") != "jaxglm":
        raise DataError("It is not a model that jaxglm saved.")
    if isinstance(version := content.get("version"), int) and version > VERSION:
        raise DataError(f"It has format version {version}, but this jaxglm reads up to {VERSION}. Upgrade jaxglm.")
    check_types(content, {"version": tuple(range(1, VERSION + 1)), "kind": ("Fit", "Fits")}, "file")
    if version != 1 or "sha256" in content:
        require(content.pop("sha256") == _checksum(content), "its content does not match its checksum")


def _checksum(content: Stored) -> str:
    """Digest the values and not the file's bytes, so that indenting it or changing its line ends does no harm."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
