"""Composes run.json: what was asked for, on what data, with which software."""

import platform
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import cvrunner
from cvrunner.audit.checks import Audit
from cvrunner.config import Design
from cvrunner.evaluation.comparisons import Pair
from cvrunner.fingerprint import fingerprint
from cvrunner.plan import Plan
from cvrunner.run_folder import RunFolder

PACKAGES = ("torch", "timm", "accelerate", "ray", "numpy", "scipy", "pandas", "scikit-learn", "statsmodels", "pillow")


def compose_record(
    design: Design,
    audit: Audit,
    bit_depth: int,
    plan: Plan,
    primary: str,
    declared: list[Pair],
    hardware: dict[str, Any],
    folder: RunFolder,
) -> dict[str, Any]:
    previous, cohort = folder.record(), audit.cohort
    comparisons = [[list(series) for series in pair] for pair in declared]
    if previous and previous["primary_comparisons"] == comparisons:
        in_advance = previous["declared_before_training"]
    else:
        in_advance = not any(folder.path.glob("folds/*"))
    return {
        "identity": fingerprint([fold.name for fold in plan.folds], comparisons, plan.config.ece_bins),
        "design": design,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "config": plan.config.model_dump(mode="json"),
        "data_fingerprint": plan.data,
        "classes": cohort.classes,
        "label_words": cohort.label_words,
        "synthetic": cohort.synthetic,
        "bit_depth": bit_depth,
        "notes": cohort.notes,
        "audit": [asdict(finding) for finding in audit.findings],
        "backbones": {name: asdict(backbone) for name, backbone in plan.backbones.items()},
        "precision": plan.precision,
        "primary": primary,
        "primary_comparisons": comparisons,
        "declared_before_training": in_advance,
        "folds": [
            {"name": f.name, "repeat": f.repeat, "fold": f.fold, "fits": f.fits, "searches": f.searches}
            for f in plan.folds
        ],
        "packages": {"cvrunner": cvrunner.__version__, "python": platform.python_version()}
        | {name: version(name) for name in PACKAGES},
        "hardware": hardware,
    }
