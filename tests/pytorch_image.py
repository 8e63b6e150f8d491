"""Runs a module as if on a typical PyTorch image with the carried wheels: python -m tests.pytorch_image MODULE [...]

It hides packages, and does not change the versions of those that remain.
"""

import builtins
import runpy
import sys
from importlib.metadata import PackageNotFoundError, packages_distributions, requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.gpu_check.wheels import REQUIREMENTS, WITHOUT_DEPENDENCIES

# The packages of such an image that the project may import. Any other belongs in benchmarks/gpu_check/wheels.txt.
IMAGE = {
    *("accelerate", "huggingface-hub", "safetensors", "timm", "torch", "torchvision", "transformers"),
    *("joblib", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "statsmodels", "threadpoolctl"),
    *("h5py", "matplotlib", "onnx", "onnxruntime", "onnxscript", "pillow", "scikit-image", "tensorboard", "tifffile"),
    *("charset-normalizer", "jinja2", "markupsafe", "packaging", "psutil", "pytest", "pytest-xdist", "rich", "typer"),
}
PROJECT = {"__main__", "benchmarks", "cvrunner", "tests"}


def with_dependencies(packages):
    """Return these packages and all that their installed versions require."""
    found, pending = set(), set(packages)
    while pending:
        found.add(name := pending.pop())
        try:
            needs = map(Requirement, requires(name) or [])
        except PackageNotFoundError:
            continue
        pending |= {canonicalize_name(each.name) for each in needs if not each.marker or each.marker.evaluate()} - found
    return found


def carried_packages():
    lines = [line for line in REQUIREMENTS.read_text().splitlines() if line and not line.startswith("#")]
    return with_dependencies(canonicalize_name(Requirement(line).name) for line in lines)


def hide_other_packages():
    """Hide every package that neither the image nor the wheels hold.

    A newer library may require more than the image's version did, as typer now requires pydantic. So a library may
    still import what it requires, and the project may not.
    """
    providers = {module: set(map(canonicalize_name, names)) for module, names in packages_distributions().items()}

    def modules_outside(packages):
        return {module for module, names in providers.items() if not names & packages} - PROJECT

    available = IMAGE | carried_packages() | {*WITHOUT_DEPENDENCIES}
    sys.modules.update(dict.fromkeys(modules_outside(with_dependencies(available)) - set(sys.modules)))
    forbidden, usual_import = modules_outside(available), builtins.__import__

    def guarded_import(name, globals=None, locals=None, fromlist=(), level=0):
        importer = (globals or {}).get("__name__", "")
        if not level and name.partition(".")[0] in forbidden and importer.partition(".")[0] in PROJECT:
            raise ModuleNotFoundError(f"{importer} imports {name}, which is neither in the image nor carried.")
        return usual_import(name, globals, locals, fromlist, level)

    builtins.__import__ = guarded_import


if __name__ == "__main__":
    hide_other_packages()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
