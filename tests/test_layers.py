"""Imports point down the table of layers in docs/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import gpuclust

PACKAGE = Path(gpuclust.__file__).parent
ARCHITECTURE = Path(__file__).parents[1] / "docs" / "architecture.md"


def depths():
    table = ARCHITECTURE.read_text(encoding="utf-8").split("| Package | Holds |")[1].split("\n\n")[0]
    lines = [re.findall(r"`(\w+)`", line.split("|")[1]) for line in table.strip().splitlines()]
    return {name: depth for depth, names in enumerate(lines) for name in names}


def imports():
    """The file, its layer, and the parts after `gpuclust` of each name that it imports."""
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*.py")):
        layer = path.relative_to(PACKAGE).with_suffix("").parts[0]
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for top, *rest in ((prefix + alias.name).split(".") for alias in node.names):
                    if top == "gpuclust" and rest not in ([], ["__version__"]):
                        yield path, layer, rest


def test_imports_point_down_and_take_no_private_name():
    depth, found = depths(), list(imports())
    assert found
    for path, layer, names in found:
        assert names[0] == layer or depth[names[0]] > depth[layer], f"{path} imports {'.'.join(names)}"
        assert not names[-1].startswith("_"), f"{path} imports {'.'.join(names)}"


def module_of(names):
    """The file that holds a name, given its parts after `gpuclust`."""
    for length in range(len(names), 0, -1):
        stem = PACKAGE.joinpath(*names[:length])
        for path in (stem.with_suffix(".py"), stem / "__init__.py"):
            if path.exists():
                return path
    raise AssertionError(f"There is no gpuclust.{'.'.join(names)}")


def test_no_modules_import_each_other_even_lazily():
    needs = {}
    for path, _, names in imports():
        needs.setdefault(path, set()).add(module_of(names))
    assert list(TopologicalSorter(needs).static_order())  # a circle raises CycleError, which lists it
