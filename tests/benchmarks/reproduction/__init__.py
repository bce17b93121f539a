"""The parts of reproduce.py. Each `results` yields named Markdown tables and PNG figures."""
