"""The one way that inner loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache


class _DispensableCache(FunctionCache):
    """A cache only saves time, so one that is damaged, unreadable or full must not stop a job."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # unpickling a damaged file can raise anything
            return super().load_overload(signature, context)
        with suppress(OSError):
            self.flush()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile with numba, releasing the GIL so that `map_blocks` can run the loop in threads."""

    def decorate(loop: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, **options)(loop)
        with suppress(RuntimeError):  # a service account may have nowhere to keep the cache
            dispatcher._cache = _DispensableCache(loop)  # as `cache=True` does with numba's own
        return dispatcher

    return decorate
