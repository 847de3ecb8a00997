"""A progress bar that only long work shows."""

from contextlib import AbstractContextManager
from typing import Protocol

_DELAY_SECONDS = 2


class ProgressBar(Protocol):
    def update(self, n: float = 1) -> object: ...


def progress_bar(total: int, unit: str, shown: bool) -> AbstractContextManager[ProgressBar]:
    from tqdm import tqdm

    return tqdm(total=total, unit=f" {unit}", delay=_DELAY_SECONDS, leave=False, disable=not shown)
