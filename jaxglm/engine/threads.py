"""Spreading independent calls over the CPU's cores, which XLA does not do for work of this shape."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ContextDecorator
from functools import cache, cached_property
from typing import TypeVar

import jax
from threadpoolctl import ThreadpoolController

from jaxglm.engine.placement import cpu_count, precision_scope

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_NAME = "jaxglm"


@cache
def _pool() -> ThreadPoolExecutor:
    # The spare thread keeps a core busy while another waits for the GIL.
    return ThreadPoolExecutor(max(cpu_count(), jax.local_device_count()) + 1, _THREAD_NAME)


class _SerialBlas(ContextDecorator):
    """Keeps BLAS to one thread. Its idle threads spin for a while after each call, and take the cores from ours."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limiter = self._controller.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limiter.restore_original_limits()


serial_blas = _SerialBlas()


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item], serial: bool = False) -> Iterator[Result]:
    """Yield the results in order, so that sums do not depend on the number of threads.

    Few calls are queued at a time, which bounds memory and lets Ctrl-C stop the work.
    """

    def scoped(item: Item) -> Result:
        with precision_scope():
            return function(item)

    # A worker that waited for other workers could deadlock the pool.
    if serial or len(items) == 1 or threading.current_thread().name.startswith(_THREAD_NAME):
        yield from map(scoped, items)
        return
    queued: deque[Future[Result]] = deque()
    most_queued = 4 * max(cpu_count(), jax.local_device_count())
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
