"""`extract`: from a hospital's event tables to one row per stay and time step."""

import hashlib
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import typer
from pydantic import Field, field_validator

from dpcli.artifacts.extract import Extracted, ExtractRoles, Label
from dpcli.events import units
from dpcli.events.binning import Binned, bin_events
from dpcli.events.grid import UNCONVERTED
from dpcli.events.mapping import DataMap, Preset, parse_map, preset_map, preset_text
from dpcli.events.stays import read_stays
from dpcli.events.summary import MOST_UNSEEN_DOSES, Counts
from dpcli.events.tables import EventTable, find_tables
from dpcli.io import storage
from dpcli.io.access import Origin
from dpcli.io.atomic import write_bytes
from dpcli.io.columns import SITE, quoted
from dpcli.io.containers import MIN_PATIENTS, Artifact, Table
from dpcli.io.toml import read_toml
from dpcli.runtime.errors import InputError
from dpcli.runtime.parallel import cluster_size
from dpcli.runtime.progress import note, stage
from dpcli.runtime.settings import Settings
from dpcli.steps.options import Output


class ExtractSettings(Settings):
    preset: Preset | None = Field(default=None, description="The built-in mapping to use.")
    step: str = Field(default="1h", description="Length of a row's time step, as 30m, 4h or 1d.")
    equivalents: Literal["goradia-2021", "kotani-2023", "ricu"] = Field(
        default="goradia-2021", description="Factors that turn vasopressors into norepinephrine."
    )
    until: str | None = Field(
        default=None,
        description="When the tables were exported, as 2024-01-31T14:00. Stays that were still "
        "open end then, with no outcome.",
    )

    @field_validator("step")
    @classmethod
    def _check_step(cls, step: str) -> str:
        if units.seconds(step) < 1:
            raise ValueError("a step is at least 1 second long")
        return step

    @field_validator("until")
    @classmethod
    def _check_until(cls, until: str | None) -> str | None:
        return until and datetime.fromisoformat(until).isoformat()


def extract(
    folder: str | os.PathLike[str],
    settings: ExtractSettings,
    mapping: str | os.PathLike[str] | None = None,
) -> Table:
    """Bin the event tables in `folder`, as a preset or else the `mapping` file describes them."""
    data_map = _data_map(Path(folder), settings, mapping)
    tables = find_tables(Path(folder), data_map)
    with stage("Reading the stays"):
        stays = read_stays(data_map, tables, _until(settings, data_map))
    step = units.seconds(settings.step)
    binned = bin_events(data_map, tables, stays, step, settings.equivalents, cluster_size())
    _require_usable(binned, data_map)
    record = Extracted(
        summary=binned.summary,
        roles=_roles(binned, data_map),
        step_hours=step / 3600,
        column_labels={
            name: Label(variable.label or name, variable.unit or None)
            for name, variable in data_map.variables.items()
            if name in binned.frame.columns
        },
    )
    _tell(record, binned, data_map, tables)
    paths = [part for table in tables.values() for part in table.parts]
    source = Artifact(
        origins=tuple(Origin.of(path) for path in dict.fromkeys(paths)),
        digest=hashlib.sha256(data_map.model_dump_json().encode()).hexdigest(),
    )
    return record.table(binned.frame, settings, {"mapping": source})


def _data_map(
    folder: Path, settings: ExtractSettings, mapping: str | os.PathLike[str] | None
) -> DataMap:
    if settings.preset and mapping:
        raise InputError("give --preset or --mapping, not both")
    if settings.preset:
        return preset_map(settings.preset)
    path = Path(mapping or folder / "mapping.toml")
    if not mapping and not path.is_file():
        raise InputError(
            f"say where things are with --preset or --mapping, or put a mapping.toml in {folder}"
        )
    return parse_map(read_toml(path), str(path))


def _until(settings: ExtractSettings, mapping: DataMap) -> float | None:
    if not settings.until:
        return None
    if mapping.tables[mapping.stays.table].offsets:
        raise InputError("--until needs stays with dates, and these have offsets")
    moment = datetime.fromisoformat(settings.until)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _require_usable(binned: Binned, mapping: DataMap) -> None:
    """Refuse what can only be a mistake in the mapping, where an empty column would hide it."""
    events = binned.summary.events
    for name, measurement in mapping.measurements.items():
        if events[name].dropped.get(UNCONVERTED) and not events[name].used:
            raise InputError(
                f"{name} is in {quoted(unit[:20] for unit in sorted(binned.units[name])[:3])}, "
                f"which cannot be converted to {measurement.unit!r}; add a factor to `convert` "
                f"under [measurements.{name}]"
            )
    timed = [events[name] for name in events if name not in mapping.facts | mapping.outcomes]
    if timed and not any(counts.used for counts in timed):
        raise InputError(
            f"no event could be used ({_counted(sum(timed, Counts()))}); check the mapping's "
            "codes, ids and times"
        )


def _roles(binned: Binned, mapping: DataMap) -> ExtractRoles:
    written = mapping.written_treatments
    return ExtractRoles(
        doses=[name for name in mapping.actions if binned.frame[name].count()],
        death=next(iter(mapping.outcomes), None),
        site=SITE if mapping.stays.site else None,
        features=[*mapping.facts, *mapping.measurements],
        treatments=list(written),
        rates=[name for name, treatment in written.items() if treatment.dose_unit.seconds],
        totals=[name for name, measurement in mapping.measurements.items() if measurement.total],
    )


def _counted(counts: Counts) -> str:
    reasons = sorted(counts.dropped.items(), key=lambda pair: -pair[1])
    dropped = ", ".join(f"{n:,} {reason}" for reason, n in reasons)
    return f"{counts.read:,} read, {counts.used:,} used" + (
        f"; dropped {dropped}" if dropped else ""
    )


def _tell(
    record: Extracted, binned: Binned, mapping: DataMap, tables: dict[str, EventTable]
) -> None:
    summary = record.summary
    note(
        f"{summary.n_rows:,} rows of {record.step_hours:g} h from {summary.n_trajectories:,} stays "
        f"of {summary.n_patients:,} patients."
    )
    if absent := [name for name, table in tables.items() if not table.parts]:
        note(f"Optional tables that are absent: {quoted(absent)}.")
    note(f"  stays: {_counted(summary.stays)}")
    for name, counts in summary.events.items():
        note(f"  {name}: {_counted(counts)}")
    for name, found in binned.units.items():
        # A rare unit may be free text about one patient.
        if common := [
            unit[:20] or "no unit" for unit, n in found.most_common(5) if n >= MIN_PATIENTS
        ]:
            note(f"{name}: cannot convert {quoted(common)}; `convert` in the mapping can say how.")
    if run_out := ", ".join(f"{n:,} of {name}" for name, n in binned.n_run_out.items()):
        note(f"Rates with no next record within `hold` were taken to stop then: {run_out}.")
    for name, n_rows in summary.unknown_rows.items():
        n_sites = summary.silent_sites.get(name)
        if n_rows == summary.n_rows and n_sites:
            note(f"{name} is never recorded, so it is unknown and no part of the action.")
        elif n_rows:
            sites = f", including all at {n_sites:,} sites that never record it" if n_sites else ""
            note(f"{name} is unknown in {n_rows:,} rows{sites}.")
    if (share := summary.unseen_share) is not None:
        line = f"{share:.0%} of treatment changes followed a measurement that their row lacks."
        if share > MOST_UNSEEN_DOSES:
            line += f" Above {MOST_UNSEEN_DOSES:.0%} there can be no verdict; use a shorter --step."
        note(line)
    for name in mapping.outcomes:
        if not binned.frame[name].any():
            note(f"{name} is true of no stay; check `yes` in the mapping.")


def command(
    output: Output,
    settings: ExtractSettings,
    folder: Annotated[
        Path | None, typer.Argument(metavar="FOLDER", help="Folder of the event tables.")
    ] = None,
    mapping: Annotated[
        Path | None,
        typer.Option(help="TOML file that says where things are. By default FOLDER/mapping.toml."),
    ] = None,
    print_mapping: Annotated[
        bool, typer.Option("--print-mapping", help="Write the preset's mapping file, to adapt.")
    ] = False,
) -> None:
    """Example: dpcli extract mimic-iv/ --preset mimic-iv -o extract.parquet"""

    if print_mapping:
        if not settings.preset:
            raise InputError("--print-mapping needs --preset")
        write_bytes(output, preset_text(settings.preset).encode())
    elif folder is None:
        raise InputError("give the FOLDER that holds the event tables")
    else:
        storage.write(extract(folder, settings, mapping), output)
