"""Synthetic worlds with known answers."""
