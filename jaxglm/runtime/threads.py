"""Spreading independent calls over the CPU's cores, which XLA does not do for work of this shape."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from jaxglm.runtime.placement import cpu_count, precision_scope

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_NAME = "jaxglm"


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cpu_count(), _THREAD_NAME)


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield the results in order, so that sums do not depend on the number of threads.

    Few calls are queued at a time, which bounds memory and lets Ctrl-C stop the work.
    """

    def scoped(item: Item) -> Result:
        with precision_scope():
            return function(item)

    # A worker that waited for other workers could deadlock the pool.
    if len(items) == 1 or threading.current_thread().name.startswith(_THREAD_NAME):
        yield from map(scoped, items)
        return
    queued: deque[Future[Result]] = deque()
    most_queued = 4 * cpu_count()
    try:
        for item in items:
            queued.append(_pool().submit(scoped, item))
            if len(queued) >= most_queued:
                yield queued.popleft().result()
        while queued:
            yield queued.popleft().result()
    finally:
        for future in queued:
            future.cancel()
