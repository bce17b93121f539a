"""The manual names everything that users meet, and nothing that is not there."""

import re
import shutil
from pathlib import Path

import pytest

import dpcli
from dpcli.cli.commands import load
from dpcli.io import storage
from dpcli.io.columns import ADDED_BY_STEPS, ROLES
from dpcli.io.containers import KINDS, Archive
from dpcli.steps import STEPS

ROOT = Path(__file__).parent.parent
PAGES = {
    path: path.read_text()
    for path in [ROOT / "README.md", ROOT / "sample_data/README.md", *ROOT.glob("docs/*.md")]
}
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


def spellings(command):
    """Return the flags of each option: a switch that is on by default has two."""
    options = []
    for name, parameter in load(command).parameters.items():
        declared = parameter.annotation.__metadata__[-1]
        if type(declared).__name__ == "OptionInfo":
            named = FLAG.findall(f"{declared.default} {declared.param_decls}")
            options.append(set(named or ["--" + name.replace("_", "-")]))
    return options


def unmentioned(names, text):
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    return sorted(set(names) - set(re.findall(r"\w+", code)))


@pytest.mark.parametrize("command", STEPS)
def test_every_command_and_option_is_documented(command):
    pages = [text for text in PAGES.values() if f"dpcli {command} " in text]
    assert pages, "no page has an example of it"
    documented = set(FLAG.findall("".join(pages) + PAGES[ROOT / "docs/jobs.md"]))
    if command == "run":  # its options are those of its steps
        documented = set(FLAG.findall("".join(PAGES.values())))
    missing = [min(flags) for flags in spellings(command) if not flags & documented]
    assert not missing, " ".join(missing)


def test_every_flag_in_an_example_exists():
    for path, text in PAGES.items():
        examples = re.findall(r"dpcli ([a-z-]+) ([^`|\n]*)", text.replace("\\\n", " "))
        for command, arguments in examples:
            if command in STEPS:
                known = {"--help"}.union(*spellings(command))
                assert set(FLAG.findall(arguments)) <= known, (path.name, command)


def test_every_output_column_and_array_is_documented(call, demo, tmp_path):
    call(f"recommend {demo}/cohort.parquet --policy {demo}/policy.npz --latest -o advice.parquet")
    call(f"compress {demo}/clusters.parquet --visits visits.parquet --edges edges.parquet -o m.npz")
    call("sweep --simulator robot-room --trajectories 50 --delta 1 --seeds 1 -o sweep.parquet")
    names = {"table": [*ROLES, *ADDED_BY_STEPS]}  # the other columns of these are the user's
    for path in [*demo.glob("*.npz"), demo / "evaluation.parquet", *tmp_path.glob("*.parquet")]:
        made = storage.read(path)
        names[made.header.kind] = made.arrays if isinstance(made, Archive) else made.frame.columns
    names["policy"] = [re.sub(r"partition\d+_", "", name) for name in names["policy"]]
    assert names.keys() == KINDS.keys() - {"cohort", "dps", "clusters"}
    missing = {kind: unmentioned(names[kind], "".join(PAGES.values())) for kind in names}
    assert not any(missing.values()), str(missing)


def test_every_public_python_name_is_documented():
    public = [name for name in dir(dpcli) if not name.startswith("_")]
    assert "fit_q" in public
    assert unmentioned(public, PAGES[ROOT / "docs/python.md"]) == []


def test_the_python_example_gives_the_files_of_the_commands(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "sample_data", "sample_data")
    exec(re.search(r"```python\n(.*?)```", PAGES[ROOT / "docs/python.md"], re.DOTALL)[1], {})
    assert (tmp_path / "policy.npz").read_bytes() == (demo / "policy.npz").read_bytes()


def test_every_link_leads_somewhere():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            linked = (path.parent / target).resolve() if target else path
            assert linked.exists(), (path.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in headings]
                assert anchor in anchors, (path.name, target, anchor)
