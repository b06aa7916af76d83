"""The examples in the README and in the manual run, and the manual builds."""

import importlib
import inspect
import re
import subprocess
import sys

import pytest
from sphinx.util.inventory import InventoryFile

from folders import ROOT

DOCS = ROOT / "docs"
PAGES = {
    path.relative_to(DOCS).with_suffix("").as_posix(): path.read_text(encoding="utf-8")
    for path in sorted(DOCS.rglob("*.md"))
}
README = (ROOT / "README.md").read_text(encoding="utf-8")
SUBPACKAGES = "compat data distributed errors fft io linalg nn nn.init optim random sparse train"


def scripts(text):
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def run(*arguments, folder):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readme(tmp_path):
    accuracy, slope = (float(run("-c", code, folder=tmp_path)) for code in scripts(README))
    assert accuracy > 0.95 and slope == 0.75
    topics = {path.name for path in DOCS.glob("*.md")} - {"index.md"}
    assert all(f"(docs/{name})" in README for name in topics)


# Importing Theano must change nothing for native code, so the manual runs both ways.
BOTH_WAYS = pytest.mark.parametrize(
    "start",
    ["", "import kroton.compat; kroton.compat.install(); import theano.sparse\n"],
    ids=["alone", "beside_theano"],
)
SESSIONS = """import doctest, sys
import kroton
kroton.config.verify = True
found = doctest.testfile(sys.argv[1], False, optionflags=doctest.ELLIPSIS, encoding="utf-8")
print(found.attempted and not found.failed)
"""


def page(name):
    return pytest.param(name, marks=[pytest.mark.graphviz] * ("kt.draw(" in PAGES[name]))


@BOTH_WAYS
@pytest.mark.parametrize("name", [page(name) for name, text in PAGES.items() if ">>> " in text])
def test_the_sessions_of_a_page(name, start, tmp_path):
    output = run("-c", start + SESSIONS, DOCS / f"{name}.md", folder=tmp_path)
    assert output.endswith("True\n"), output


@BOTH_WAYS
@pytest.mark.parametrize("name", [name for name, text in PAGES.items() if scripts(text)])
def test_the_scripts_of_a_page(name, start, tmp_path):
    for code in scripts(PAGES[name]):
        run("-c", start + code, folder=tmp_path)


def test_the_gallery_has_every_example_and_picture():
    for example in (ROOT / "examples").glob("[!_]*.py"):
        assert f"python examples/{example.name}" in PAGES["gallery"]
    for picture in (DOCS / "gallery").iterdir():
        assert f"(gallery/{picture.name})" in PAGES["gallery"]


def test_the_manual_builds_and_describes_every_public_name(tmp_path):
    run("-m", "sphinx", "--fail-on-warning", "--quiet", DOCS, tmp_path, folder=tmp_path)
    inventory = InventoryFile.loads((tmp_path / "objects.inv").read_bytes(), uri="")
    described = {name for names in inventory.data.values() for name in names}
    for path in ["kroton", *(f"kroton.{name}" for name in SUBPACKAGES.split())]:
        module = importlib.import_module(path)
        names = [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]
        assert not {f"{path}.{name}" for name in names} - described
    assert "Evenly spaced values" in (tmp_path / "reference/arrays.html").read_text("utf-8")
