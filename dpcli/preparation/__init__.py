"""Turning a raw extract into a transition table, by a recipe that can be used again."""
