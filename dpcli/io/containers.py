"""Artifacts in memory: a table or an archive of arrays, each with a header."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from dpcli import __version__
from dpcli.io.access import Origin
from dpcli.runtime.errors import InputError

FORMAT_VERSION = 2
# What comes from fewer patients than this is patient data, even as a median or a label.
MIN_PATIENTS = 11


@dataclass(frozen=True)
class Kind:
    made_by: str
    patient_level: bool
    fits_text: bool = False  # a table that is of use without its header, and so can be CSV


KINDS = {
    "table": Kind("your data warehouse or `dpcli simulate`", patient_level=True, fits_text=True),
    "cohort": Kind("`dpcli prepare`", patient_level=True),
    "kernel": Kind("`dpcli learn-kernel`", patient_level=False),
    "dps": Kind("`dpcli find-dps`", patient_level=True),
    "policy": Kind("`dpcli fit-q`", patient_level=True),
    "advice": Kind("`dpcli recommend`", patient_level=True, fits_text=True),
    "evaluation": Kind("`dpcli evaluate`", patient_level=False, fits_text=True),
    "clusters": Kind("`dpcli cluster`", patient_level=True),
    "mdp": Kind("`dpcli compress`", patient_level=False),
    "visits": Kind("`dpcli compress --visits`", patient_level=True, fits_text=True),
    "edges": Kind("`dpcli compress --edges`", patient_level=False, fits_text=True),
    "plan": Kind("`dpcli plan`", patient_level=False),
    "extract": Kind("`dpcli extract`", patient_level=True),
    "sites": Kind("`dpcli compare`", patient_level=False, fits_text=True),
    "precedents": Kind("`dpcli precedents`", patient_level=True, fits_text=True),
    "pooled": Kind("`dpcli pool`", patient_level=False, fits_text=True),
    "sweep": Kind("`dpcli sweep`", patient_level=False, fits_text=True),
}
TRANSITION_KINDS = ("table", "cohort", "dps", "clusters")
SOURCE_KINDS = (*TRANSITION_KINDS, "extract")  # what `prepare` takes


@dataclass(frozen=True)
class Header:
    """What an artifact says about itself. Every value is plain JSON, and finite."""

    kind: str = "table"
    settings: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    inputs: dict[str, str] = field(default_factory=dict)  # role: SHA-256 of the file
    fitted: dict[str, Any] = field(default_factory=dict)  # by every step so far
    summary: dict[str, Any] = field(default_factory=dict)  # step name: its counts and results
    format_version: int = FORMAT_VERSION
    dpcli_version: str | None = __version__  # None: another program wrote the table
    # What it holds that comes from fewer than MIN_PATIENTS, as "a level of 'unit'": never a value.
    patient_level_because: list[str] = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class Artifact:
    header: Header = field(default_factory=Header)
    # The files that it came from: it may not replace them, nor be more readable than they are.
    origins: tuple[Origin, ...] = ()
    digest: str | None = None  # known once read or written

    @property
    def is_patient_level(self) -> bool:
        return KINDS[self.header.kind].patient_level or bool(self.header.patient_level_because)

    def require(self, *kinds: str, name: str = "the input") -> None:
        """Refuse an artifact of any other kind."""
        if self.header.kind not in kinds:
            wanted = (
                "a transition table"
                if "table" in kinds
                else " or ".join(f"a {kind} file from {KINDS[kind].made_by}" for kind in kinds)
            )
            raise InputError(f"expected {wanted}, but {name} is a {self.header.kind} file")


@dataclass(eq=False)
class Table(Artifact):
    """Stored as Parquet."""

    frame: pl.DataFrame


@dataclass(eq=False)
class Archive(Artifact):
    """Stored as NPZ."""

    arrays: dict[str, np.ndarray]
