"""One function per command, from artifacts to artifacts."""
