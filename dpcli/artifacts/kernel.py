"""What `learn-kernel` records."""

from dataclasses import dataclass
from typing import Any

from dpcli.artifacts.cohort import Source
from dpcli.artifacts.record import Record
from dpcli.cohort.features import Features
from dpcli.kernel.similarity import Kernel


@dataclass(frozen=True, kw_only=True, eq=False)
class LearnedKernel(Record):
    """The features, and which of them make two states alike."""

    KIND = "kernel"
    STEP = "learn_kernel"

    source: Source = None
    summary: dict[str, Any]
    features: Features
    kernel: Kernel
