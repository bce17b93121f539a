"""The options of `learn-kernel`."""

from typing import Literal

from pydantic import Field

from dpcli.runtime.settings import FeatureSettings, SeededSettings


class KernelSettings(FeatureSettings, SeededSettings):
    max_features: int = Field(
        default=20, ge=1, description="Screen a wider table down to this many features."
    )
    screening: Literal["forest", "thesis"] = Field(
        default="forest",
        description="Screen with deeper trees on a sample, or with the forest of the thesis.",
    )
    indicators: bool = Field(
        default=False,
        description="Let the kernel use what was charted, such as the was-measured indicators.",
    )
    network: bool = Field(
        default=False, description="Pass the weighted features through a 32-16 tanh network."
    )
    class_weights: bool = Field(
        default=False, description="Give every action the same total weight in the loss."
    )
    sparsity: float = Field(
        default=2.5,
        ge=0,
        le=100,
        description="Strength of the penalty that shrinks the weights of irrelevant features.",
    )
    random_features: int = Field(
        default=500, ge=1, le=20_000, description="Random Fourier features used in training."
    )
    learning_rate: float = Field(default=0.06, gt=0, le=1, description="Step size of Adam.")
    batch_size: int = Field(default=256, ge=1, le=65_536, description="Rows per training step.")
    training_steps: int = Field(
        default=3000, ge=1, description="Most training steps, if early stopping does not end it."
    )
    device: str = Field(
        default="cpu",
        pattern=r"^(auto|cpu|mps|cuda(:\d{1,2})?)$",
        description="Where to train: cpu, cuda, cuda:N, mps, or auto for a GPU if there is one.",
    )
