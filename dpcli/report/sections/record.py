"""The settings and digests that let a reader repeat the analysis."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from dpcli import __version__
from dpcli.io.storage import digest
from dpcli.report.results import STEP_OF, Results


@dataclass(frozen=True)
class FileRecord:
    step: str
    options: list[str]
    digest: str
    inputs: dict[str, str]  # digests, by role


@dataclass(frozen=True)
class Provenance:
    files: list[FileRecord]
    options: list[str]  # the report's own
    version: str


def record_section(results: Results) -> Provenance:
    files = [
        FileRecord(
            STEP_OF[file.header.kind] if file.header.dpcli_version else "input table",
            _options(file.header.settings),
            digest(file),
            file.header.inputs,
        )
        for file in results.files
    ]
    own = _options(results.settings.model_dump(exclude={"title", "figure_format"}))
    return Provenance(files, own, __version__)


def _options(settings: Mapping[str, object]) -> list[str]:
    """Spell settings as a `--config` file would. Those left to the data are not listed."""
    return [
        f"{name} = {json.dumps(value, ensure_ascii=False)}"
        for name, value in sorted(settings.items())
        if value is not None and value != []
    ]
