"""The options of `fit-q`."""

from typing import Literal

from pydantic import Field

from dpcli.settings import DiscountedSettings

Method = Literal["cautious", "fqi", "fqi-mask", "safe-fqi", "safe-fqi-mask", "bcq", "spibb", "dprl"]
RegressorName = Literal["auto", "extra-trees", "tabular", "kernel"]


class PolicySettings(DiscountedSettings):
    method: Method = Field(
        default="cautious",
        description="How an action is chosen. cautious leaves usual care only for a clear gain "
        "with precedent; the others are baselines.",
    )
    regressor: RegressorName = Field(
        default="auto",
        description="How Q is fitted. auto blends several models by cross-validation.",
    )
    margin: float = Field(
        default=0.25, ge=0, description="Standard errors that cautious takes off each advantage."
    )
    gate: bool = Field(
        default=True,
        description="Let cautious leave usual care only if its advantages hold up on held-out "
        "patients, and hidden confounding could not plainly explain them.",
    )
    min_propensity: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Least estimated probability of an action under usual care: 0.03 for "
        "cautious; for bcq 0.3, as a share of the commonest action's.",
    )
    iterations: int | None = Field(
        default=None, ge=1, description="Run exactly this many iterations, starting from Q = 0."
    )
    learning_rate: float = Field(
        default=1.0, ge=0.01, le=1, description="Move Q by this share of each update (Q-learning)."
    )

    @property
    def is_gated(self) -> bool:
        return self.method == "cautious" and self.gate
