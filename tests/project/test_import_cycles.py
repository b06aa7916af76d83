"""No module imports itself by way of others, even through imports that import-linter cannot see.

Those are imports by a name in a string, a door's imports of another under its public name, and a
module's imports of a package that holds it.
"""

import ast
import graphlib
import importlib.util
import re
from collections import defaultdict
from pathlib import Path

import pytest

import kroton

SOURCE = Path(kroton.__file__).parent
DOORS = {path.name for path in (SOURCE / "compat").iterdir() if (path / "__init__.py").exists()}


def module_name(path):
    return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


def names_imported(tree):
    """For each import, the modules that it may mean, the likeliest first."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ([alias.name] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (node.module or "")
            prefix = f"{base}." if node.module else base
            yield from ([prefix + alias.name, base] for alias in node.names)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "import_module":
            yield from ([x.value] for x in node.args[:1] if isinstance(x, ast.Constant))
        elif isinstance(node, ast.JoinedStr):
            yield from ([name] for name in re.findall(r"{__package__}(\.\w+)", ast.unparse(node)))


def absolute(name, package):
    name = importlib.util.resolve_name(name, package)
    return f"kroton.compat.{name}" if name.partition(".")[0] in DOORS else name


@pytest.fixture(scope="module")
def imports():
    paths = {module_name(path): path for path in SOURCE.rglob("*.py")}
    known, found = {*paths, "kroton._executor"}, set()
    for name, path in paths.items():
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        for meanings in names_imported(ast.parse(path.read_text())):
            modules = [x for x in (absolute(each, package) for each in meanings) if x in known]
            found.update((name, other) for other in modules[:1] if other != name)
    assert ("kroton.runtime.function", "kroton.compiler.explain") in found
    return found


def require_no_cycle(edges):
    graph = defaultdict(set)
    for importer, imported in edges:
        graph[importer].add(imported)
    graphlib.TopologicalSorter(graph).prepare()


def test_no_cycle_of_modules(imports):
    require_no_cycle(imports)


def test_no_cycle_of_packages(imports):
    def siblings(importer, imported):
        """The two children of one package that hold them; none, if one holds the other."""
        a, b = importer.split("."), imported.split(".")
        depths = [i + 1 for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y]
        return [(".".join(a[:depth]), ".".join(b[:depth])) for depth in depths[:1]]

    require_no_cycle(edge for pair in imports for edge in siblings(*pair))
