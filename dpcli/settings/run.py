"""The options of `run`, which are those of its steps."""

from dataclasses import dataclass, field

from dpcli.settings.cluster import ClusterSettings
from dpcli.settings.compress import CompressSettings
from dpcli.settings.evaluate import EvaluateSettings
from dpcli.settings.find_dps import SupportSettings
from dpcli.settings.fit_q import PolicySettings
from dpcli.settings.learn_kernel import KernelSettings
from dpcli.settings.plan import PlanSettings
from dpcli.settings.prepare import PrepareSettings
from dpcli.settings.report import ReportSettings


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    prepare: PrepareSettings = field(default_factory=PrepareSettings)
    learn_kernel: KernelSettings = field(default_factory=KernelSettings)
    find_dps: SupportSettings = field(default_factory=SupportSettings)
    fit_q: PolicySettings = field(default_factory=PolicySettings)
    evaluate: EvaluateSettings = field(default_factory=EvaluateSettings)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    compress: CompressSettings = field(default_factory=CompressSettings)
    plan: PlanSettings = field(default_factory=PlanSettings)
    report: ReportSettings = field(default_factory=ReportSettings)
