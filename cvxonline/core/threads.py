"""Linear algebra on one thread, where more would only wait for each other.

On small matrices BLAS's threads spin between calls, which costs several times the work itself.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

# Matrices of a higher order than this gain from threads.
_SMALL = 1000
# The limit is the whole process's, so the first to come sets it and the last to leave lifts it.
_lock, _limit, _users = Lock(), ExitStack(), list[None]()
_libraries = cache(lambda: ThreadpoolController().select(user_api="blas"))


@contextmanager
def threads_for(dimension: int) -> Iterator[None]:
    """Within this, work on a small decision has one thread."""
    if dimension > _SMALL:
        yield
        return
    with _lock:
        for library in () if _users else _libraries().lib_controllers:
            _limit.callback(library.set_num_threads, library.num_threads)
            library.set_num_threads(1)
        _users.append(None)
    try:
        yield
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _limit.close()
