"""The one list of steps. The commands, `--config`, the Python API and `run`'s folder follow it.

Each step is the module of its name, which has a function `command` for the command line. This
file imports none of them, so that `dpcli --help` is quick.
"""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType


@dataclass(frozen=True)
class Step:
    name: str
    summary: str
    public: str  # the names that `import dpcli` offers from its module, separated by spaces
    files: tuple[str, ...] = ()  # what it leaves in the folder of `run`
    distributes: bool = True  # whether its blocks of work are worth sending to a cluster

    def load(self) -> ModuleType:
        return import_module(f"dpcli.steps.{self.name.replace('-', '_')}")


_LISTED = (
    Step(
        "run",
        "Go from an extract to a report, skipping the steps that are up to date.",
        "run RunSettings",
    ),
    Step(
        "extract",
        "Turn a hospital's event tables into one row per stay and time step.",
        "extract ExtractSettings",
    ),
    Step(
        "prepare",
        "Turn a raw extract into a transition table.",
        "prepare PrepareSettings",
        ("cohort.parquet",),
        distributes=False,
    ),
    Step(
        "learn-kernel",
        "Learn which states clinicians treat alike.",
        "learn_kernel KernelSettings",
        ("kernel.npz",),
    ),
    Step(
        "find-dps",
        "Find each row's safe actions, and the decision points where clinicians differ.",
        "find_dps find_dps_like SupportSettings",
        ("dps.parquet",),
    ),
    Step(
        "fit-q",
        "Learn a policy that keeps to actions with precedent, from the output of find-dps.",
        "fit_q PolicySettings",
        ("policy.npz", "policy.toml"),
    ),
    Step(
        "recommend",
        "Advise an action, or defer to usual care, for each row, with the reason and the evidence.",
        "recommend RecommendSettings",
    ),
    Step(
        "evaluate",
        "Estimate whether policies beat usual care, on patients they were not trained on.",
        "evaluate require_verdict EvaluateSettings",
        ("evaluation.parquet", "rules-evaluation.parquet", "strategies-evaluation.parquet"),
    ),
    Step(
        "cluster",
        "Group the decision points into a few described clusters, or edit those of a table.",
        "cluster ClusterSettings",
        ("clusters.parquet", "choices.parquet"),
    ),
    Step(
        "compare",
        "Compare how sites, years or other groups treat like patients.",
        "compare CompareSettings",
        ("sites.parquet",),
    ),
    Step(
        "precedents",
        "List the most similar past patients under each action, for given rows.",
        "precedents PrecedentSettings",
    ),
    Step(
        "compress",
        "Condense clustered trajectories into a summary MDP.",
        "compress edge_table visit_table CompressSettings",
        ("mdp.npz",),
        distributes=False,
    ),
    Step(
        "plan",
        "Choose an action for each cluster of a summary MDP, or defer to usual care.",
        "plan PlanSettings",
        ("plan.npz", "plan-evaluation.parquet"),
    ),
    Step(
        "pool",
        "Combine several hospitals' evaluations of the same question.",
        "pool PoolSettings",
        distributes=False,
    ),
    Step(
        "report",
        "Write one self-contained HTML page that shows an analysis to clinicians.",
        "render_report ReportSettings",
        ("report.html",),
        distributes=False,
    ),
    Step(
        "inspect",
        "Describe any artifact, and say whether it holds patient-level data.",
        "inspect",
        distributes=False,
    ),
    Step(
        "simulate",
        "Write a synthetic table from a world whose answers are known.",
        "simulate SimulateSettings",
        distributes=False,
    ),
    Step(
        "sweep",
        "Try a grid of similarities, precedent counts and methods, over several seeds.",
        "sweep SweepSettings",
    ),
)
STEPS = {step.name: step for step in _LISTED}
RUN_FILES = tuple(name for step in _LISTED for name in step.files)
