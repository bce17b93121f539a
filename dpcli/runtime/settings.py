"""Each step's options, declared once for the command line, `--config` and Python.

A field `min_neighbors` is the flag `--min-neighbors` and the TOML key `min_neighbors`. Settings
are recorded in artifacts, so they never hold a path.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from dpcli.runtime.errors import InputError


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            problems = (
                f"{flag(str(problem['loc'][0]))}: {problem['msg']}"
                if problem["loc"]
                else problem["msg"].removeprefix("Value error, ")
                for problem in error.errors()
            )
            raise InputError("; ".join(problems)) from None


class SeededSettings(Settings):
    seed: int = Field(default=0, ge=0, lt=2**31, description="Seed of every random choice.")


class DiscountedSettings(SeededSettings):
    gamma: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Discount per step. By default 1 where all reward comes on the last row, "
        "and otherwise 0.98.",
    )


class FeatureSettings(Settings):
    """For every step that chooses the features."""

    features: list[str] = Field(
        default=[], description="Use only these columns as features (name or glob; repeatable)."
    )
    exclude: list[str] = Field(
        default=[], description="Never use these columns as features (name or glob; repeatable)."
    )
    keep: list[str] = Field(
        default=[],
        description="Use this column although it looks like a leak or an identifier (repeatable).",
    )
