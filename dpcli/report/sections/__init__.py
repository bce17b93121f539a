"""What the report says, as typed numbers that have been through suppression.

Each section is a function of `Results`, and returns None if the files given say nothing about it.
Whatever it returns may be shown, so the page, the figures and the tables need hide nothing.
"""
