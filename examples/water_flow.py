"""Under- and overfitting: the water that flows from a dam, by the change in its level.

Run as `python examples/water_flow.py TABLE [FOLDER]`. The table has the columns
water_level_change, outflow and split, which is train, val or test. Pictures go to the folder.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import posterity as po

STRENGTHS = [0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]


def main(path: Path, output_directory: Path):
    table = po.read_table(path)
    train, validation, test = (table[table["split"] == name] for name in ("train", "val", "test"))
    line = po.model("outflow ~ water_level_change", train)
    curve = po.model("outflow ~ powers(water_level_change, 8)", train)
    choice = po.validation_curve(curve, STRENGTHS, validation=validation, test=test)
    print(choice)
    po.plots.validation_curve(choice).savefig(output_directory / "water_strength.png")

    cases = {
        "A line underfits": (line, 0.001),
        "Degree 8 under a faint prior overfits": (curve, 0.001),
        f"Degree 8 at strength {choice.best:g}": (curve, choice.best),
    }
    along = {"water_level_change": np.linspace(-52, 47, 200)}
    figure = Figure(figsize=(10, 9), layout="constrained")
    for (title, (model, strength)), (left, right) in zip(
        cases.items(), figure.subplots(3, 2), strict=True
    ):
        shrunk = po.validation_curve(model, [strength], validation=validation).model
        po.plots.predictive_band(po.fit(shrunk, seed=1), at=along, ax=left)
        left.plot("water_level_change", "outflow", "x", data=validation, label="validation rows")
        left.set_title(title, loc="left")
        left.legend(frameon=False)
        errors = po.learning_curve(
            model, range(2, 13), validation=validation, repeats=50, strength=strength, seed=1
        )
        po.plots.learning_curve(errors, ax=right)
    figure.savefig(output_directory / "water_fits.png")
    return choice


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(*sys.argv[2:3]))
