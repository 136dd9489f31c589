"""A MkDocs hook that fills the API page from the lists of public names, so none is left out."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "posterity"
STUBS = {
    "<!-- functions and classes -->": ("posterity", "po"),
    "<!-- plots -->": ("posterity.reports.plots", "po.plots"),
}


def entries(package: str, prefix: str) -> str:
    stub = PACKAGE.joinpath(*package.split(".")[1:], "__init__.pyi")
    imports = [
        node for node in ast.parse(stub.read_text()).body if isinstance(node, ast.ImportFrom)
    ]
    paths = {alias.name: f"{package}.{node.module}" for node in imports for alias in node.names}
    paths.pop("plots", None)
    return "\n".join(
        f"::: {paths[name]}.{name}\n    options: {{heading: {prefix}.{name}, toc_label: {name}}}\n"
        for name in sorted(paths, key=lambda name: (name[0].isupper(), name))
    )


def on_page_markdown(markdown: str, **_: object) -> str:
    for marker, (package, prefix) in STUBS.items():
        if marker in markdown:
            markdown = markdown.replace(marker, entries(package, prefix))
    return markdown
