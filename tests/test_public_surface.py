"""What is public is listed, and the manual and the examples use nothing else."""

import ast
import difflib
import inspect
import re
import subprocess
import sys

import pytest
from support import surface
from support.manual import PAGES, ROOT, fences

import tensormill as tm
from tensormill.base.surface import internal_members

pytestmark = pytest.mark.programs
REWRITE = "python tests/support/surface.py"


def test_the_public_surface_is_as_listed(tmp_path):
    subprocess.run([sys.executable, surface.__file__, tmp_path / "now.txt"], check=True)
    texts = (path.read_text("utf-8") for path in (surface.LISTING, tmp_path / "now.txt"))
    changes = "\n".join(difflib.unified_diff(*map(str.splitlines, texts), n=1, lineterm=""))
    if changes:
        pytest.fail(f"{changes}\nIf that is meant, run `{REWRITE}`.", pytrace=False)


@pytest.mark.parametrize(
    ("change", "shows"),
    [
        (lambda patch: patch.setattr(tm.Model, "stop", lambda self: 0, raising=False), "stop()"),
        (lambda patch: patch.setattr(tm.Model, "save", lambda self, file: 0), "save(file)"),
        (lambda patch: patch.setattr(tm.Model.run, "__defaults__", (1,)), "run(feeds, out=1)"),
        (lambda patch: patch.delattr(tm.Model, "_internal"), "constants"),
    ],
)
def test_a_change_of_a_class_shows(change, shows, monkeypatch):
    before = set(surface.members(tm.Model).values())
    change(monkeypatch)
    assert shows in set(surface.members(tm.Model).values()) - before


def test_a_star_takes_the_lazy_names_and_no_stray_ones():
    taken = {}
    exec("from tensormill.te import *", taken)
    del taken["__builtins__"]
    assert sorted(taken) == dir(tm.te)
    assert {"compute", "exp", "create_schedule"} <= taken.keys()
    assert not {"publish", "grids", "prim_func"} & taken.keys()


def test_dir_leaves_out_internal_members():
    context = tm.transform.PassContext()
    assert {"opt_level", "current"} <= set(dir(context))
    assert "notify" not in dir(context) and context.notify


def dotted_paths(code):
    """What a program imports from tensormill, and each attribute that it takes of that."""
    nodes, bound = list(ast.walk(ast.parse(code))), {}
    for node in nodes:
        for name in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            path = f"{node.module}.{name.name}" if isinstance(node, ast.ImportFrom) else name.name
            if path.split(".")[0] in ("tvm", "tensormill"):
                is_named = name.asname or isinstance(node, ast.ImportFrom)
                bound[name.asname or name.name.split(".")[0]] = path if is_named else "tensormill"
                yield path
    for text in (ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)):
        first, _, rest = text.partition(".")
        if first in bound and re.fullmatch(r"[\w.]+", rest):
            yield f"{bound[first]}.{rest}"


def is_public(path):
    """What a module makes on demand passes: a dtype of `T`, or an operator that a program adds."""
    holder = tm
    for name in path.split(".")[1:]:
        if not inspect.ismodule(holder):
            return not (inspect.isclass(holder) and name in internal_members(holder))
        if f"{holder.__name__}.{name}" in (*surface.ROOTS, "tensormill.as_tvm") or "__" in name:
            return True
        value = getattr(holder, name, None)
        if name in vars(holder) and name not in surface.public_names(holder):
            return False
        holder = value
    return True


def test_a_use_of_what_is_internal_is_found():
    code = "import tvm as t\nfrom tvm.ir import digest, Op\nt.tir.Add, t.base.files, t.Model.code"
    internal = {path for path in dotted_paths(code) if not is_public(path)}
    assert internal == {"tvm.ir.digest", "tvm.base", "tvm.base.files", "tvm.Model.code"}


def test_the_manual_and_the_examples_use_only_what_is_public():
    pages = [page.read_text() for page in PAGES if page.name != "contributing.md"]
    files = [*ROOT.glob("examples/*.py"), *ROOT.glob("tests/programs/*.py")]
    programs = [file.read_text() for file in files] + [
        "\n".join(fence.code or "" for fence in fences(page)) for page in pages
    ]
    used = {path for program in programs for path in dotted_paths(program)}
    described = {path for page in pages for path in re.findall(r"^::: (\S+)", page, re.M)}
    assert "tensormill.te.compute" in used & described
    assert sorted(path for path in used | described if not is_public(path)) == []
