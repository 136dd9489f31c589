import re
import shlex
import shutil
import subprocess
import sys

import pytest

from posterity.cli import main
from tests.support import ROOT

PAGES = {path: path.read_text() for path in sorted((ROOT / "docs").glob("*.md"))}
# A console block marks each command with "$ ", and a line may end in a backslash.
COMMAND = re.compile(r"^\$ posterity ((?:.*\\\n)*.*)", re.MULTILINE)
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page, text in PAGES.items() if BLOCK.search(text)], ids=lambda page: page.stem
)
def test_page_code_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(PAGES[page]):
        if block[1] == "python":
            # Padded, so that a traceback gives the page's own line.
            padding = "\n" * PAGES[page].count("\n", 0, block.start(2))
            exec(compile(padding + block[2], page, "exec"), namespace)
        for command in COMMAND.findall(block[2]) if block[1] == "console" else ():
            with pytest.raises(SystemExit) as exit_info:
                main(shlex.split(command.replace("\\\n", " ")))
            assert exit_info.value.code == 0, command


def test_site_builds_in_strict_mode(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
