"""Moved to dpcli.artifacts.true_value."""

from dpcli.artifacts.true_value import TrueValue, true_value

__all__ = ["TrueValue", "true_value"]
