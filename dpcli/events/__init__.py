"""From timestamped events to one row per stay and time step."""
