"""Keeping users' text from acting as anything but text."""


def printable(text: str) -> str:
    """Spell out control characters, so that a column name cannot steer a terminal or a page."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
