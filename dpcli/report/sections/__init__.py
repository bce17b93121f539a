"""What each part of the page says. Suppression happens here: templates get only what may be shown.

Each section is a function of `Results` that returns the values for the template of its name, or
None if the files given say nothing about it.
"""

from typing import Any

Section = dict[str, Any] | None
