"""The options of every step that reads a user's file."""

from typing import Literal

from pydantic import Field

from dpcli.runtime.settings import Settings


class ReadingSettings(Settings):
    """How a file spells its text, numbers and dates."""

    encoding: str = Field(default="utf-8", description="Encoding of a CSV file, such as cp1252.")
    sheet: str | None = Field(default=None, description="Sheet of a workbook that has several.")
    decimal: Literal["point", "comma"] | None = Field(
        default=None, description="Decimal mark of a CSV file, where the file leaves it open."
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        default=None, description="Order of day, month and year, where the dates leave it open."
    )
