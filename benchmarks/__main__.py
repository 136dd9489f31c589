"""Runs the named suites, or all of them, and prints a Markdown table for each."""

import argparse
import importlib
import pkgutil
import platform
import sys

from benchmarks import suites
from benchmarks.harness import format_line
from posterity._utils.parallel import CORE_COUNT


def main() -> int:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(known)}")
    names = parser.parse_args().suites or known
    if unknown := set(names) - set(known):
        parser.error(f"no suite {', '.join(unknown)}; choose from {', '.join(known)}")
    print(f"{platform.system()} {platform.machine()}, {CORE_COUNT} cores, Python {sys.version[:4]}")
    missed = 0
    for name in names:
        print(f"\n## {name}\n", flush=True)
        for number, row in enumerate(importlib.import_module(f"{suites.__name__}.{name}").run()):
            if not number:
                print(format_line(*row.columns), format_line(*["---"] * len(row.columns)), sep="\n")
            print(row, flush=True)
            missed += row.is_missed
    print(f"\nTargets missed: {missed}")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
