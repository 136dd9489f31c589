import pkgutil
import subprocess
import sys
from importlib import import_module

import pytest
import typer

import posterity as po
from posterity.cli import commands
from posterity.cli.app import app

NUMERICAL_PACKAGES = {
    *("numpy", "pandas", "scipy", "pyarrow", "xarray", "numba", "matplotlib"),
    *("pymc", "pytensor", "nutpie", "arviz", "formulaic", "dask"),
}


def list_imported_packages(*arguments):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    )
    return {
        line.rpartition("|")[2].strip().partition(".")[0] for line in process.stderr.splitlines()
    }


@pytest.mark.parametrize(
    "arguments",
    [("-c", "import posterity"), ("-m", "posterity", "--help"), ("-m", "posterity", "fit", "-h")],
)
def test_startup_imports_no_numerical_library(arguments):
    assert not list_imported_packages(*arguments) & NUMERICAL_PACKAGES


def test_import_check_detects_loaded_library():
    assert "numpy" in list_imported_packages("-c", "import posterity; posterity.Normal")


def test_public_names_resolve_and_have_docstrings():
    assert [name for name in po.__all__ if not getattr(po, name).__doc__] == []


def test_plots_attribute_resolves_lazily():
    assert "numpy" not in list_imported_packages("-c", "import posterity; posterity.plots")


def test_commands_have_json_flag_and_example(cli):
    for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
        import_module(module.name)
    names = list(typer.main.get_command(app).commands)
    assert {"fit", "summary", "predict", "report"} <= set(names)
    for name in names:
        text = cli(name, "--help").out
        assert "--json" in text
        assert f"posterity {name} " in text.partition("Example")[2]
