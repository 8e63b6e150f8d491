"""Patient-disjoint cross-validation of models for medical images.

The names in `__all__`, the command line and the run folder are public. The modules of this package are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cvrunner.core.errors import InputError, RunError
from cvrunner.core.versions import VERSION

if TYPE_CHECKING:
    from cvrunner.aggregation.rules.users_rules import Rule
    from cvrunner.api import compare, cross_validate, export, fixed_split, load_run, predict, readers, validate
    from cvrunner.config.users_model import Model

__version__ = VERSION
__all__ = [
    "InputError",
    "Model",
    "Rule",
    "RunError",
    "compare",
    "cross_validate",
    "export",
    "fixed_split",
    "load_run",
    "predict",
    "readers",
    "validate",
]


def __getattr__(name: str) -> Any:
    # On first use, so that the command line starts quickly.
    if name in __all__:
        return getattr(import_module("cvrunner.api"), name)
    raise AttributeError(f"module 'cvrunner' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
