"""The one serialiser between typed records and the JSON header of a file.

A record is a frozen dataclass. Its field `summary` is stored under the step's name in the header's
`summary`. A field that holds another record is a parent, and is stored in the same way. Any other
field is stored under its own name in `fitted`. A field that a later release adds needs a default,
so that older files still open. One with `metadata={"patient_level": True}` is left out of the
kinds that can be shared.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cache
from typing import Any, ClassVar, Self, get_args, get_type_hints

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from dpcli.io.containers import KINDS, Archive, Artifact, Header, Table
from dpcli.io.storage import digest
from dpcli.runtime.errors import InputError
from dpcli.runtime.settings import Settings

Inputs = Mapping[str, Artifact]


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """What one step fitted and found, with the records of the steps before it."""

    KIND: ClassVar[str]
    STEP: ClassVar[str]

    @classmethod
    def carried_by(cls, artifact: Artifact) -> Self | None:
        """Return the record if the artifact is of this kind or descends from one that is."""
        header = artifact.header
        stored = header.fitted | {"summary": header.summary.get(cls.STEP)}
        required = [f.name for f in fields(cls) if f.default is f.default_factory is MISSING]
        annotations, values = _annotations(cls), {}
        if any(stored.get(name) is None and not _parents(annotations[name]) for name in required):
            return None
        for name, annotation in annotations.items():
            if parents := _parents(annotation):
                found = (parent.carried_by(artifact) for parent in parents)
                values[name] = next(filter(None, found), None)
                if values[name] is None and name in required:
                    return None
            elif stored.get(name) is not None:
                try:
                    values[name] = _load(annotation, stored[name])
                except (ValueError, KeyError, TypeError):
                    raise InputError(f"the {header.kind} file has a damaged header") from None
        return cls(**values)

    @classmethod
    def of(cls, artifact: Artifact) -> Self:
        """Like `carried_by`, but refuse an artifact without the record."""
        if (record := cls.carried_by(artifact)) is None:
            raise InputError(
                f"the {artifact.header.kind} file holds no result of {KINDS[cls.KIND].made_by}; "
                "run that first"
            )
        return record

    def table(
        self, frame: pl.DataFrame, settings: Settings, inputs: Inputs, rare: Iterable[str] = ()
    ) -> Table:
        """Return the artifact of this record. `inputs` are what it was made from, by role.

        `rare` names what it holds from too few patients, which makes it and its descendants
        patient-level.
        """
        return Table(frame, header=self._header(settings, inputs, rare), origins=_origins(inputs))

    def archive(
        self,
        arrays: dict[str, np.ndarray],
        settings: Settings,
        inputs: Inputs,
        rare: Iterable[str] = (),
    ) -> Archive:
        return Archive(
            arrays, header=self._header(settings, inputs, rare), origins=_origins(inputs)
        )

    def _header(self, settings: Settings, inputs: Inputs, rare: Iterable[str]) -> Header:
        inherited = (artifact.header.patient_level_because for artifact in inputs.values())
        header = Header(
            kind=self.KIND,
            settings=settings.model_dump(mode="json"),
            seed=getattr(settings, "seed", None),
            inputs={role: digest(artifact) for role, artifact in inputs.items()},
            patient_level_because=sorted(set(rare).union(*inherited)),
        )
        self._store(header)
        # Through JSON, so that a step behaves the same whether or not its input has been on disk.
        return Header(**json.loads(json.dumps(vars(header), sort_keys=True, allow_nan=False)))

    def _store(self, header: Header) -> None:
        """Where two parents descend from the same step, the later field's version is kept."""
        private = {f.name for f in fields(self) if f.metadata.get("patient_level")}
        for name, annotation in _annotations(type(self)).items():
            if name in private and not KINDS[header.kind].patient_level:
                continue
            if isinstance(value := getattr(self, name), Record):
                value._store(header)
            elif value is not None and name == "summary":
                header.summary[self.STEP] = _dump(annotation, value)
            elif value is not None:
                header.fitted[name] = _dump(annotation, value)


def _annotations(record: type[Record]) -> dict[str, Any]:
    hints = get_type_hints(record)
    return {field.name: hints[field.name] for field in fields(record)}


def _parents(annotation: Any) -> list[type[Record]]:
    choices = (annotation, *get_args(annotation))
    return [c for c in choices if isinstance(c, type) and issubclass(c, Record)]


def _load(annotation: Any, stored: Any) -> Any:
    """A class that holds arrays says how it is stored, by `from_json` and `to_json`."""
    for choice in (annotation, *get_args(annotation)):
        if hasattr(choice, "from_json"):
            return choice.from_json(stored)
    return _adapter(annotation).validate_python(stored)


def _dump(annotation: Any, value: Any) -> Any:
    if hasattr(value, "to_json"):
        return value.to_json()
    return _adapter(annotation).dump_python(value, mode="json", warnings="error")


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def _origins(inputs: Inputs) -> tuple[Any, ...]:
    return tuple(origin for artifact in inputs.values() for origin in artifact.origins)
