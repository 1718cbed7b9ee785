"""The package's imports run one way, as docs/architecture.md says."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in (ROOT / "oshot_sga").rglob("*.py")
}


def imports_of(module):
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and node.module in FILES:
            for name in (f"{node.module}.{each.name}" for each in node.names):
                yield name if name in FILES else node.module


def test_a_folder_imports_only_from_those_above_it():
    page = (ROOT / "docs/architecture.md").read_text()
    order = ["utils", *re.findall(r"^\| `(\w+)/` \|", page, re.MULTILINE)]
    for module in FILES.keys() - {"oshot_sga"}:
        allowed = order[: order.index(module.split(".")[1]) + 1]
        assert {name.split(".")[1] for name in imports_of(module)} <= set(allowed), module


def test_no_files_import_each_other_in_a_circle():
    graph = {module: set(imports_of(module)) for module in FILES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)
