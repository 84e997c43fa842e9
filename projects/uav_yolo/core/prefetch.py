"""Running a function on the next items in threads while the caller processes the current one."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

WORKER_COUNT = min(os.process_cpu_count() or 1, 12)


def prefetch[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item], worker_count: int = WORKER_COUNT
) -> Generator[Future[Output]]:
    """Yield the future of `function(item)` for each item, in order, with at most `worker_count` more pending.

    If iterating over `items` raises, the futures of the earlier items are yielded first.
    """
    with ThreadPoolExecutor(worker_count) as pool:
        pending: deque[Future[Output]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > worker_count:
                    yield pending.popleft()
        except Exception:
            yield from pending
            raise
        yield from pending
