"""Reproduce the thesis's chapter 5 and the lecture's robot, and write docs/reproduction.md.

Each part rewrites its own tables and figures in the page, between `<!-- name -->` and
`<!-- end -->`. The prose around them is left alone.

    python tests/benchmarks/reproduce.py
    python tests/benchmarks/reproduce.py gridworld --trials 2 --docs /tmp/copy-of-docs
"""

import argparse
from importlib import import_module
from pathlib import Path

from dpcli.runtime.threads import limit_threads

PARTS = ("lecture", "gridworld", "sepsis_kernel", "sepsis_policies", "sepsis_backups")
END = "<!-- end -->"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[2] / "docs")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    limit_threads(None)  # before the parts import numpy
    page = arguments.docs / "reproduction.md"
    for part in arguments.parts or PARTS:
        for name, result in import_module(f"reproduction.{part}").results(arguments.trials):
            if isinstance(result, bytes):
                (arguments.docs / "images" / f"{name}.png").write_bytes(result)
                continue
            print(f"{name}\n{result}\n", flush=True)
            start = f"<!-- {name} -->\n"
            before, rest = page.read_text("utf-8").split(start)
            page.write_text(f"{before}{start}\n{result}\n\n{rest[rest.index(END) :]}", "utf-8")


if __name__ == "__main__":
    main()
