"""The command line, generated from the list of steps."""
