"""The one way that inner loops are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile with numba, releasing the GIL so that `map_blocks` can run the loop in threads."""

    def decorate(loop: Callable[..., Any]) -> Any:
        try:
            return numba.njit(nogil=True, cache=True, **options)(loop)
        except RuntimeError:  # a service account may have nowhere to keep the cache
            return numba.njit(nogil=True, **options)(loop)

    return decorate
