"""Imports point one way: see docs/architecture.md."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import dpcli
from dpcli.steps import STEPS

SOURCE = Path(dpcli.__file__).parent
METHODS = "events preparation kernel support policy evaluation summary sites simulators"
LAYERS = ["runtime", "io", "cohort", "stats", METHODS, "artifacts", "report", "steps", "cli"]
LEVEL = {package: level for level, layer in enumerate(LAYERS) for package in layer.split()}


def imported(path):
    """Yield (package, module) for each of our own imports, those inside functions too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, package, module, *_ = f"{prefix}{alias.name}..".split(".")
                if top == "dpcli" and package != "__version__":
                    yield package, module


IMPORTS = {
    (path.relative_to(SOURCE).parts[0], path.stem, *target)
    for path in SOURCE.glob("*/**/*.py")
    for target in imported(path)
}


def test_no_package_imports_one_above_it():
    assert [found for found in IMPORTS if LEVEL[found[2]] > LEVEL[found[0]]] == []


def test_the_methods_import_each_other_without_a_cycle():
    graph = TopologicalSorter()
    for package, _, target, _ in IMPORTS:
        graph.add(package, *{target} - {package})
    assert set(graph.static_order()) == set(LEVEL)


def test_only_the_steps_that_chain_others_import_them():
    commands = {name.replace("-", "_") for name in STEPS}
    among = {
        own
        for package, own, *target in IMPORTS
        if package == target[0] == "steps" and target[1] in commands
    }
    assert among == {"run", "sweep"}
    assert {path.stem for path in SOURCE.glob("steps/*.py")} == {*commands, "__init__", "options"}


def test_type_checkers_see_the_public_names():
    from dpcli import public

    assert sorted(public.__all__) == dpcli.__all__
