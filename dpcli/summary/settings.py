"""The options of `dpcli cluster`."""

from typing import Annotated

from pydantic import Field

from dpcli.runtime.settings import SeededSettings

MAX_CLUSTERS = 100


class ClusterSettings(SeededSettings):
    clusters: int | None = Field(
        default=None,
        ge=1,
        le=MAX_CLUSTERS,
        description="Number of clusters, K. By default it is chosen from the sweep.",
    )
    sweep: list[Annotated[int, Field(ge=2, le=MAX_CLUSTERS)]] = Field(
        default=[], description="A value of K to try (repeatable). By default 2 to 20."
    )
    trials: int = Field(default=5, ge=2, le=100, description="Runs of k-means for each K.")
    sample: int = Field(default=20_000, ge=100, description="Most decision points to fit on.")
    kernel_scale: float | None = Field(
        default=None,
        gt=0,
        description="Factor on the kernel's distances; 1 is the kernel as learned. "
        "By default a typical pair of decision points gets similarity 0.6.",
    )
    order_by: str | None = Field(
        default=None, description="Number the clusters by descending mean of this column."
    )
    merge: list[str] = Field(default=[], description="Clusters to join, as 5,8 (repeatable).")
    drop: list[int] = Field(default=[], description="A cluster to remove (repeatable).")
    rename: list[str] = Field(
        default=[], description="A cluster's name, as '3=septic shock' (repeatable)."
    )

    @property
    def has_edits(self) -> bool:
        return bool(self.order_by or self.merge or self.drop or self.rename)

    @property
    def asks_for_fit(self) -> bool:
        return bool(self.clusters or self.sweep or self.kernel_scale)
