"""A progress bar that only long work shows."""

from typing import Any

_DELAY_SECONDS = 2


def progress_bar(total: int, unit: str, shown: bool) -> Any:
    """A context manager with `update(n)`."""
    from tqdm import tqdm

    return tqdm(total=total, unit=f" {unit}", delay=_DELAY_SECONDS, leave=False, disable=not shown)
