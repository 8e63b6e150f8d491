import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cvrunner


def test_only_the_store_replaces_or_deletes_files():
    harmful = {"unlink", "rmtree", "rmdir", "rename", "write_bytes", "write_text", "copyfile", "copytree", "truncate"}
    package, found = Path(cvrunner.__file__).parent, set()
    for path in package.rglob("*.py"):
        for call in (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)):
            name = getattr(call.func, "attr", getattr(call.func, "id", ""))
            modes = [each.value for each in call.args if isinstance(each, ast.Constant)]
            of_a_table = any(keyword.arg == "columns" for keyword in call.keywords)
            if (name in harmful and not of_a_table) or (name == "open" and {"w", "wb"} & set(modes)):
                found.add(path.relative_to(package).as_posix())
    # The others write only into temporary folders and caches of their own.
    assert found == {"core/store.py", "core/buckets/mirror.py", "cluster/file_server.py", "cohort/synthetic.py"}


ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("library", "private", "places"),
    [
        ("ray", r"\bray(\.\w+)*\._[a-z]", {"cvrunner/cluster/ray_private.py", "tests/cluster/ray_private.py"}),
        (
            "accelerate",
            r"\baccelerate(\.\w+)*\._[a-z]|\._(reset|shared)_state",
            {"cvrunner/models/accelerate_private.py"},
        ),
    ],
)
def test_private_names_stand_in_one_place_under_an_upper_bound(library, private, places):
    files = (path for folder in ("cvrunner", "tests", "benchmarks") for path in (ROOT / folder).rglob("*.py"))
    assert {path.relative_to(ROOT).as_posix() for path in files if re.search(private, path.read_text())} == places
    assert re.search(rf'"{library}(\[.*\])?>=[\d.]+,<[\d.]+"', (ROOT / "pyproject.toml").read_text())


@pytest.mark.parametrize(
    ("package", "question"),
    [
        (
            "targets",
            r"is_binary|(target\.kind|outcome|target\.width|len\([\w.]*target\.classes\)) (==|!=|in|>|<) [\"(\d]"
            r"|(==|!=|in) \(?\"(binary|multiclass|ordinal|survival|continuous)\""
            r"|isinstance\([^)]*(Binary|Multiclass|Ordinal|Survival|Continuous)",
        ),
        (
            "inputs",
            r"isinstance\([^)]*(Images|Embedded|Bags|Mean)\b"
            r"|(input|input\.name|form|noun) (==|!=|in) \(?\"(ima|bag|emb|mea)",
        ),
    ],
)
def test_no_other_package_asks_for_the_kind(package, question):
    """Earlier formats knew only their own kinds, so the code that reads them may name those."""
    asking = [
        f"{path.relative_to(ROOT)}: {line.strip()}"
        for path in (ROOT / "cvrunner").rglob("*.py")
        if not {package, "legacy"} & set(path.relative_to(ROOT).parts)
        for line in path.read_text().splitlines()
        if re.search(question, line)
    ]
    assert asking == []


def test_a_run_of_an_earlier_format_opens_without_torch_or_ray():
    runs = [str(ROOT / "tests/stored/1c1b4aa" / name) for name in ("binary", "bags")]
    script = f"import sys, cvrunner; [cvrunner.load_run(run) for run in {runs}]; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    assert not {"torch", "ray", "timm", "accelerate"} & set(imported.stdout.split())


def test_the_benchmarks_import_only_names_that_exist():
    """No test runs most of them, so a renamed class would otherwise break one unnoticed."""
    imported = {
        (node.module, alias.name)
        for path in (ROOT / "benchmarks").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("cvrunner", "tests"))
        for alias in node.names
    }
    assert imported
    assert [pair for pair in imported if not hasattr(__import__(pair[0], fromlist=[pair[1]]), pair[1])] == []
