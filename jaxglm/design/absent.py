"""What stands in for the rows of a model that no longer has them."""

from collections.abc import Iterable
from typing import Any, NoReturn

from jaxglm.errors import DataError


def no_rows(tool: str = "This") -> DataError:
    return DataError(
        f"{tool} needs the fitted table in memory, but this model was loaded from a file or fitted on Dask. "
        "Refit it on a pandas, polars or Arrow table."
    )


class _Absent:
    """Any use of it is an error, so that nothing can mistake it for an empty table."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else no_rows()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise no_rows()

    __array__ = __getitem__ = __iter__ = __len__ = _refuse

    def __reduce__(self) -> str:
        return "ABSENT"


ABSENT: Any = _Absent()


def absent_columns(names: Iterable[str] | None) -> Any:
    return None if names is None else dict.fromkeys(names, ABSENT)
