"""Every command in a new process, against only importing what a script with PyMC would need."""

from collections.abc import Iterator

import pandas as pd

from benchmarks.harness import ScalingRow, Usage, run_in_new_process
from benchmarks.usage import LARGE, SMALL, Inputs, build_inputs

COMMANDS = [
    ["--help"],
    ["fit", "{csv}", "y ~ a + b + c + d"],
    ["summary", "{saved}"],
    ["predict", "{saved}", "{csv}"],
    ["report", "{saved}", "{directory}/cli.html"],
    ["diagnose", "{saved}"],
    ["compare", "{csv}", "y ~ a", "y ~ a + b"],
    ["samplers", "{csv}", "y ~ a", "--sampler", "independence"],
    ["effects", "{saved}"],
    ["mode", "{csv}", "y ~ a + b"],
    ["fit-many", "{csv}", "y ~ a", "--by", "g"],
    ["proportion", "40/100"],
    ["paths", "{directory}/walk.nc"],
    ["update", "{directory}/conjugate.nc", "{csv}", "--save", "{directory}/updated.nc"],
    ["score", "{directory}/conjugate.nc", "{directory}/scenarios.csv"],
    ["validation-curve", "{csv}", "y ~ powers(a, 6)"],
    ["learning-curve", "{csv}", "y ~ a + b"],
]


def measure_commands(inputs: Inputs) -> list[Usage]:
    for name in ("walk", "conjugate"):
        getattr(inputs, name).save(inputs.directory / f"{name}.nc")
    scenarios = pd.concat(inputs.scenarios, names=["scenario", "row"])
    scenarios.to_csv(inputs.directory / "scenarios.csv")
    return [
        measure_command([word.format(**vars(inputs)) for word in command]) for command in COMMANDS
    ]


def measure_command(words: list[str]) -> Usage:
    return run_in_new_process(
        f"import sys; from posterity.cli import main; sys.argv[1:] = {words!r}\n"
        "try: main()\nexcept SystemExit as stop: assert not stop.code"
    )


def run() -> Iterator[ScalingRow]:
    against = "import pandas, pymc, arviz"
    imports = min(run_in_new_process(against).seconds for _ in range(2))
    passes = map(measure_commands, build_inputs([SMALL, SMALL, LARGE]))
    for words, first, small, large in zip(COMMANDS, *passes, strict=True):
        times = (small.seconds, large.seconds)
        yield ScalingRow(
            words[0], first.seconds, times, large.peak_mib, against, (imports, imports)
        )
