"""Every example in the manual runs.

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

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "sample_data/README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^ *```(\w+)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
OUT_OF_REACH = re.compile(
    r"^(make|pip|git|dask|curl|wget) |tests[./]benchmarks|--scheduler|dpcli\.connect", re.MULTILINE
)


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


@pytest.mark.usefixtures("study")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_example_runs(page, call):
    blocks = [(kind, textwrap.dedent(text)) for kind, text in BLOCK.findall(page.read_text())]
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
