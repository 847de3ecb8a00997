"""Compiled programs on disk, so that a new process neither traces nor compiles them again.

An entry is machine code, so it is used only if nobody else could have written it, and only under a key that covers
all that went into it. Any failure to read or to write costs nothing but the time to compile.
"""

import hashlib
import io
import os
import pickle
import platform
import sys
import tempfile
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import metadata
from itertools import takewhile
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import platformdirs
from jax.experimental import serialize_executable
from jaxlib import lapack

from jaxglm.core.snapshot import Snapshot
from jaxglm.engine.placement import Device

#: The environment variable that names another folder, or is "off".
VARIABLE = "JAXGLM_CACHE"
MOST_BYTES = 2**29

_SUFFIX = ".program"
_DIGEST_BYTES = hashlib.sha256().digest_size
_OWN_PACKAGES = ("jaxglm", "jax", "jaxlib", "numpy", "optax", "builtins")
# Read now, as later imports add settings of their own.
_SETTINGS = sorted(name for name in jax.config.values if name != "jax_default_device" and "cache" not in name)


def folder() -> Path | None:
    """Return the folder of the cache, or None if it is turned off."""
    chosen = os.environ.get(VARIABLE)
    with suppress(RuntimeError):  # a container's user may have no home
        return None if chosen == "off" else Path(chosen or platformdirs.user_cache_path("jaxglm")).expanduser()
    return None


def is_writable() -> bool:
    """Make the folder if need be, and say whether entries may be written to it."""
    if (place := folder()) is not None:
        with suppress(OSError):
            place.mkdir(0o700, parents=True, exist_ok=True)
            return _is_private(place.stat()) and os.access(place, os.W_OK)
    return False


def key_of(description: object, device: Device) -> str | None:
    """Hash what a program is made from. Return None if the cache is off, or if any of it is the user's own code."""
    if folder() is None:
        return None
    settings = jax.config.values
    surroundings = (
        _SOURCE,
        sys.version,
        [module.__version__ for module in (jax, jaxlib, np)],
        _optax_version(),
        os.environ.get("XLA_FLAGS"),
        [settings[name] for name in _SETTINGS],
        (device.id, device.device_kind, device.client.platform_version, _processor()),
    )
    written = io.BytesIO()
    try:
        _OwnCodePickler(written).dump(description)
    except Exception:  # what cannot be pickled raises errors of several kinds
        return None
    return hashlib.sha256(repr(surroundings).encode() + written.getvalue()).hexdigest()


def load(key: str, device: Device) -> jax.stages.Compiled | None:
    """Return the program, unless it is absent, damaged, or open to other users."""
    with suppress(Exception):
        path = _path(key)
        if not _is_private(path.parent.stat()):
            return None
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            digest, entry = file.read(_DIGEST_BYTES), file.read()
        if digest != _digest(key, entry):
            return None
        with suppress(OSError):
            os.utime(path)  # the entries that were used longest ago are the first to go
        _load_lapack()
        code, arguments, results = pickle.loads(entry)
        return serialize_executable.deserialize_and_load(code, arguments, results, device.client, [device])
    return None


def store(key: str, program: jax.stages.Compiled) -> None:
    """Write an entry at one stroke, so that other processes see all of it or none."""
    # A program that came from JAX's own cache would be written without its machine code.
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    path = _path(key)
    with suppress(Exception):
        # The source may have been edited since some of it was imported.
        if not is_writable() or _source_digest() != _SOURCE:
            return
        entry = pickle.dumps(serialize_executable.serialize(program))
        descriptor, unfinished = tempfile.mkstemp(_SUFFIX, dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, entry) + entry)
            os.replace(unfinished, path)
        finally:
            Path(unfinished).unlink(missing_ok=True)
        _trim(path.parent)


class _OwnCodePickler(pickle.Pickler):
    """Functions and classes are pickled by name, which only stands for their code if the key covers their source."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # so that equal values give equal bytes, whether or not they are one object

    def reducer_override(self, value: Any) -> Any:
        owner = value if hasattr(value, "__qualname__") else type(value)
        is_ours = str(owner.__module__).partition(".")[0] in _OWN_PACKAGES and "<" not in owner.__qualname__
        if isinstance(value, Snapshot) or not is_ours:
            raise pickle.PicklingError
        if is_dataclass(value) and not isinstance(value, type):  # without any cached properties, which come and go
            return type(value), tuple(getattr(value, field.name) for field in fields(value))
        return NotImplemented


def _path(key: str) -> Path:
    return (folder() or Path()) / f"{key}{_SUFFIX}"


def _digest(key: str, entry: bytes) -> bytes:
    return hashlib.sha256(key.encode() + entry).digest()


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user and the administrator can write to it. Windows guards a user's folders by other means."""
    return sys.platform == "win32" or (status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022)


def _trim(place: Path) -> None:
    entries, total = [(path.stat(), path) for path in place.glob(f"*{_SUFFIX}")], 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        if (total := total + status.st_size) > MOST_BYTES:
            path.unlink(missing_ok=True)


def _load_lapack() -> None:
    """Before 0.12, JAX finds LAPACK's routines only while it lowers a call to one, so a loaded program would crash."""
    if jax.__version_info__ < (0, 12):
        lapack.prepare_lapack_call("potrf_ffi", np.dtype(np.float32))


@cache
def _optax_version() -> str | None:
    """L-BFGS is compiled from its code. Most fits never import it."""
    return next((found.version for found in metadata.distributions(name="optax")), None)


@cache
def _processor() -> str:
    """Its model and its instructions, or where the system does not list them, the name of the machine."""
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        first = takewhile(str.strip, lines)
        if facts := [line for line in first if line.startswith(("model", "flags", "Features", "CPU"))]:
            return "".join([*platform.libc_ver(), *facts])
    return repr(platform.uname())


def _source_digest() -> str:
    package = Path(__file__).parent.parent
    sources = sorted(package.rglob("*.py")) or [Path(sys.executable)]  # a frozen application holds its own code
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


_SOURCE = _source_digest()
