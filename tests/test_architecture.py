import ast
import re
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
    # The others write only into temporary folders of their own.
    assert found == {"core/store.py", "cluster/file_server.py", "cohort/synthetic.py"}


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
