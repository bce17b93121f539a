"""Safe, interpretable batch reinforcement learning on clinical data. See docs/python.md."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from dpcli.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Load the public names at first use, so that `dpcli --help` imports nothing heavy."""
        if not name.startswith("_") and find_spec(f"dpcli.{name}") is None:
            public = import_module("dpcli.public")
            if name in public.__all__:
                return getattr(public, name)
        raise AttributeError(f"module 'dpcli' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return ["__version__", *import_module("dpcli.public").__all__]
