"""Telling one installed dpcli from another, which the version cannot do between releases."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def code_digest() -> str:
    """Return a SHA-256 of the package's source and templates, wherever it is installed."""
    package, digest = Path(__file__).parent, hashlib.sha256()
    for path in sorted(package.rglob("*")):
        if path.suffix in (".css", ".html", ".py"):
            digest.update(path.read_bytes())
    return digest.hexdigest()
