"""Safe, interpretable batch reinforcement learning on clinical data. See docs/python.md."""

__version__ = "0.1.0"
