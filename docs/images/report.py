"""Redraws report.png, the top of a report as Chromium shows it: python docs/images/report.py"""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

import posterity as po

HERE = Path(__file__).resolve().parent
WIDTH, HEIGHT = 900, 926


def main() -> None:
    model = po.model("mpg ~ log(wt) + log(hp)", HERE.parent.parent / "data" / "mtcars.csv")
    with TemporaryDirectory() as directory:
        page, shot = Path(directory, "report.html"), Path(directory, "shot.png")
        po.report(po.fit(model, seed=1), page, title="Fuel economy, weight and power")
        browser = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking"]
        window = ["--hide-scrollbars", f"--window-size={WIDTH},{2 * HEIGHT}"]
        command = [*browser, *window, f"--screenshot={shot}", page.as_uri()]
        subprocess.run(command, check=True, capture_output=True)
        top = Image.open(shot).convert("RGB").crop((0, 0, WIDTH, HEIGHT))
        top.save(HERE / "report.png", optimize=True)


if __name__ == "__main__":
    main()
