"""The options of `dpcli cluster`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from dpcli.runtime.settings import SeededSettings

MAX_CLUSTERS = 100


class ClusterSettings(SeededSettings):
    grouping: Literal["rules", "kmeans"] | None = Field(
        default=None,
        description="Ranges of a few clinical features, or the thesis's kernel k-means. By default "
        "rules, unless --sweep or --kernel-scale is given or the table has no disagreement.",
    )
    clusters: int | None = Field(
        default=None,
        ge=1,
        le=MAX_CLUSTERS,
        description="With rules the most clusters, by default 8; with k-means their number, by "
        "default from the sweep.",
    )
    sweep: list[Annotated[int, Field(ge=2, le=MAX_CLUSTERS)]] = Field(
        default=[], description="A value of K to try (repeatable). By default 2 to 20."
    )
    trials: int = Field(
        default=5, ge=2, le=100, description="Refits from which stability is measured."
    )
    sample: int = Field(
        default=20_000, ge=100, description="Most decision points for k-means to fit on."
    )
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

    @model_validator(mode="after")
    def _one_grouping(self) -> Self:
        if self.grouping == "rules" and (self.sweep or self.kernel_scale):
            raise ValueError("--sweep and --kernel-scale are options of --grouping kmeans")
        return self

    @property
    def has_edits(self) -> bool:
        return bool(self.order_by or self.merge or self.drop or self.rename)

    @property
    def asks_for_fit(self) -> bool:
        return bool(self.grouping or self.clusters or self.sweep or self.kernel_scale)
