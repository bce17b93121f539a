"""Supervised models on arrays, shared by policy learning and evaluation."""
