"""Reading the TOML files that users write: settings, contraindications, overrides."""

import os
import tomllib
from pathlib import Path
from typing import Any

from dpcli.runtime.errors import InputError


def read_toml(source: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{source} is not valid TOML in UTF-8: {error}") from None
