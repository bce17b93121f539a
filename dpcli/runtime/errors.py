"""The failures that are the user's to fix. Anything else is a bug."""


class InputError(ValueError):
    """Bad input or usage (exit status 2).

    The message names columns, counts and the remedy, never a cell value or an identifier.
    """


class GateError(RuntimeError):
    """A requested gate, such as `--require better`, was not met (exit status 3)."""
