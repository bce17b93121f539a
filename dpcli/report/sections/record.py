"""The settings and digests that let a reader repeat the analysis."""

import json
from typing import Any

from dpcli import __version__
from dpcli.io.storage import digest
from dpcli.report.results import Results
from dpcli.report.sections import Section

STEPS = {
    "table": "input table",
    "cohort": "prepare",
    "kernel": "learn-kernel",
    "dps": "find-dps",
    "policy": "fit-q",
    "evaluation": "evaluate",
    "clusters": "cluster",
    "mdp": "compress",
    "plan": "plan",
}


def record_section(results: Results) -> Section:
    steps = [
        {
            "step": STEPS[kind],
            "options": _options(artifact.header.settings),
            "digest": digest(artifact),
            "inputs": artifact.header.inputs,
        }
        for kind, artifact in results.artifacts.items()
    ]
    own = _options(results.settings.model_dump(exclude={"title", "figure_format"}))
    return {"steps": steps, "options": own, "version": __version__}


def _options(settings: dict[str, Any]) -> list[str]:
    """Spell settings as a `--config` file would. Those left to the data are not listed."""
    return [
        f"{name} = {json.dumps(value, ensure_ascii=False)}"
        for name, value in sorted(settings.items())
        if value is not None and value != []
    ]
