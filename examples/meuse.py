"""Zinc in the soil by the Meuse: does place matter, beyond the distance to the river?

Run as `python examples/meuse.py TABLE [FOLDER]`. The table is `meuse` from the R package sp, with
the columns x, y, dist and zinc.
"""

import sys
from pathlib import Path

import posterity as po

FORMULAS = {"linear": "log(zinc) ~ sqrt(dist)", "gp": "log(zinc) ~ sqrt(dist) + gp(x, y)"}


def main(path, output_directory=Path()):
    table = po.read_table(path)
    fits = {name: po.fit(po.model(formula, table), seed=1) for name, formula in FORMULAS.items()}
    comparison = po.compare(fits)
    print(fits["gp"], comparison, sep="\n\n")
    po.plots.field(fits["gp"]).savefig(output_directory / "meuse_field.png")
    return comparison


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], Path(*sys.argv[2:3]))
