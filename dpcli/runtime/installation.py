"""Telling one installed dpcli from another, which the version cannot do between releases."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def code_digest() -> str:
    """Return a SHA-256 of the package's source and templates, wherever it is installed."""
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    # Windows sorts paths in another order, and git may change its line endings.
    for path in sorted(package.rglob("*"), key=Path.as_posix):
        if path.suffix in (".css", ".html", ".js", ".py", ".toml"):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()
