"""Safe, interpretable batch reinforcement learning on clinical data. See docs/python.md."""

from importlib import import_module
from types import FunctionType
from typing import TYPE_CHECKING, Any

from dpcli.steps import STEPS

__version__ = "0.2.0"

_FROM_STEPS = {name: step for step in STEPS.values() for name in step.public.split()}
_FROM_MODULES = {
    **dict.fromkeys(("Archive", "Table"), "io.containers"),
    **dict.fromkeys(("read_extract", "read_table"), "io.sources"),
    **dict.fromkeys(("read", "read_archive", "write"), "io.storage"),
    **dict.fromkeys(("GateError", "InputError"), "runtime.errors"),
    "workers": "runtime.parallel",
    "connect": "runtime.scheduler",
}
__all__ = sorted(_FROM_STEPS | _FROM_MODULES)

if TYPE_CHECKING:
    from dpcli.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """Load each public name at first use, so that `dpcli --help` imports nothing heavy."""
    if name in _FROM_MODULES:
        return getattr(import_module(f"dpcli.{_FROM_MODULES[name]}"), name)
    if name not in _FROM_STEPS:
        raise AttributeError(f"module 'dpcli' has no attribute {name!r}")
    from dpcli.runtime.threads import one_thread

    found = getattr(_FROM_STEPS[name].load(), name)
    globals()[name] = one_thread()(found) if isinstance(found, FunctionType) else found
    return globals()[name]


def __dir__() -> list[str]:
    return ["__version__", *__all__]
