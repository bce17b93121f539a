"""The manual names everything that users meet, and every example in it runs.

A page's `sh` and `python` blocks run in order, in a folder that holds the sample data, the demo's
files (also in `out`), and the sample again as `extract.csv`, with its first stays as `tonight.csv`.
A `toml` block that begins with a comment such as `# rules.toml` is saved under that name. A block
that begins with `# Needs ...` says what it needs that a test cannot have, and is not run.
"""

import glob
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

import dpcli
from dpcli.cli.commands import load
from dpcli.io import storage
from dpcli.io.columns import ADDED_BY_STEPS, ROLES
from dpcli.io.containers import SOURCE_KINDS, Archive
from dpcli.steps import STEPS

ROOT = Path(__file__).parent.parent
PAGES = {
    path: path.read_text("utf-8")
    for path in [
        ROOT / "README.md",
        ROOT / "sample_data/README.md",
        *sorted(ROOT.glob("docs/*.md")),
    ]
}
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
BLOCK = re.compile(r"^ *```(\w+)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
OUT_OF_REACH = re.compile(
    r"^(make|pip|git|dask|curl|wget) |tests[./]benchmarks|--scheduler|dpcli\.connect", re.MULTILINE
)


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


def test_every_reserved_column_is_documented():
    assert unmentioned([*ROLES, *ADDED_BY_STEPS], "".join(PAGES.values())) == []


def test_every_public_python_name_is_documented():
    public = [name for name in dir(dpcli) if not name.startswith("_")]
    assert "fit_q" in public
    assert unmentioned(public, PAGES[ROOT / "docs/python.md"]) == []


def test_every_link_leads_somewhere():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            linked = (path.parent / target).resolve() if target else path
            assert linked.exists(), (path.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in headings]
                assert anchor in anchors, (path.name, target, anchor)


@pytest.fixture
def study(demo, tmp_path):
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    shutil.copytree(demo, tmp_path / "out")
    shutil.copytree(demo, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    sample = Path(shutil.copy(ROOT / "sample_data/hypotension.csv", tmp_path / "extract.csv"))
    (tmp_path / "tonight.csv").write_text("".join(sample.read_text().splitlines(True)[:200]))


def in_bash(script):
    start = f'dpcli() {{ {shlex.quote(sys.executable)} -m dpcli "$@"; }}; set -eo pipefail\n'
    done = subprocess.run(["bash", "-c", start + script], capture_output=True, text=True)
    assert done.returncode == 0, f"{script}\n{done.stderr}"


def run_shell(script, call):
    """Run plain dpcli commands in this process, which spares their imports; a file is each pipe."""
    if re.search(r"\$|<<|^cd ", script, re.MULTILINE):
        return in_bash(script)
    for line in script.replace("\\\n", " ").replace("|\n", "| ").splitlines():
        commands = [shlex.split(part, comments=True) for part in line.split(" | ")]
        if any(words[:1] != ["dpcli"] or {">", "<", "&&"} & set(words) for words in commands):
            in_bash(line)
            continue
        for position, words in enumerate(commands):
            arguments = []
            for before, word in zip(words, words[1:]):  # noqa: B905, RUF007
                if word == "-":
                    word = f".pipe{position + (before == '-o')}"
                is_pattern = "*" in word and f" {word}" in line
                arguments += sorted(glob.glob(word)) if is_pattern else [word]  # noqa: PTH207
            try:
                call(shlex.join(arguments))
            except AssertionError as failure:  # a gate that is not met has done its work
                if "--require" not in words or "assert 3 == 0" not in str(failure):
                    raise AssertionError(f"{line}\n{failure}") from None


def undocumented_parts(path):
    """Name the columns or arrays of a result that no page mentions."""
    made = storage.read(path)
    if made.header.kind in SOURCE_KINDS:  # their columns are the user's
        return []
    names = set(made.arrays if isinstance(made, Archive) else made.frame.columns)
    if made.header.kind == "precedents":  # it repeats the features
        names -= set(storage.read(path.parent / "out/cohort.parquet").frame.columns)
    # The arrays of numbered models repeat, and are listed once, with or without the model's name.
    manual = "".join(PAGES.values())
    manual += re.sub(r"`[a-z]+\d+_", "`", manual)
    return unmentioned({re.sub(r"^[a-z]+\d+_", "", name) for name in names}, manual)


@pytest.mark.usefixtures("study")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_example_runs(page, call, demo):
    blocks = [(kind, textwrap.dedent(text)) for kind, text in BLOCK.findall(PAGES[page])]
    for kind, text in blocks:
        if kind == "toml":
            tomllib.loads(text)
            if named := re.match(r"# ([\w-]+\.toml)\b", text):
                Path(named[1]).write_text(text)
    names = {}
    for kind, text in blocks:
        if kind in ("sh", "python") and not text.startswith("# Needs "):
            assert not OUT_OF_REACH.search(text), f"say what this needs:\n{text}"
            exec(text, names) if kind == "python" else run_shell(text, call)
    for path in [*Path().glob("*.parquet"), *Path().glob("*.npz")]:
        assert undocumented_parts(path) == [], path
    if page.name == "python.md":  # its example has written this again
        assert Path("policy.npz").read_bytes() == (demo / "policy.npz").read_bytes()
