"""The keys and seeds of formats 1 and 2, which a run that began in them keeps, so that it trains nothing twice."""

import numpy as np
import pandas as pd

from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.phrases import natural_value
from cvrunner.inputs.interface import Input
from cvrunner.plan.keys import FitSpec, FoldSpec, Keys


class Format2Keys(Keys):
    """Work that those formats could not name, such as a later learner's, gets today's key."""

    @staticmethod
    def shuffle_seed(content_hash: str, instances: int) -> int:
        return int(content_hash, 16)

    def fit(self, spec: FitSpec) -> str:
        settings = {
            "finetune": (spec.recipe, spec.seed),
            "probe": float(spec.recipe.get("probe_c", 0.01)),
            "mil": ("mil", 1, spec.recipe, spec.seed),
        }.get(spec.learner)
        match spec.input:
            case str(network):
                pass
            case ("bags" | "mean", {"features": width}):
                built = ("features", "features"), {"width": width}, fingerprint("features", width)
                network = fingerprint(1, "fp32", built, 0, [], [])
            case _:
                network = ""
        is_new = spec.version != 1 or spec.model_settings or "penalty" in spec.recipe or not _is_known(spec.target)
        if settings is None or not network or is_new:
            return super().fit(spec)
        classes = [[name.removeprefix("logit_") for name in spec.logit_columns]] if spec.logit_columns[1:] else []
        return fingerprint(network, settings, spec.train, spec.validation, *filter(None, [spec.search]), *classes)

    def fold(self, spec: FoldSpec) -> str:
        if not _is_known(spec.target):
            return super().fold(spec)
        rules = [name if version == 1 else (name, version) for name, version in spec.rules]
        settings: list[object] = [spec.version, spec.arms, rules, spec.select, spec.seed]
        if len(set(map(natural_value, spec.magnifications))) < len(spec.magnifications):
            settings.append(spec.magnifications)  # a stored fold may hold S1 and S01 in the other order
        if spec.units:
            settings.append(spec.units)
        if_any = {
            "columns": spec.columns,
            "classes": [spec.classes] if len(spec.classes) > 2 else [],
            "affine": spec.calibration == "affine",
            "operating_point": spec.operating_point,
            "top_k": spec.top_k,
        }
        return fingerprint(settings + [each for each in if_any.items() if each[1]], spec.data, spec.roles, spec.fits)

    def seed(self, key: str, config_seed: int, training_patients: list[str]) -> int:
        return int(key[:8], 16)

    def sort_key(self, own_input: Input, images: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        return images[own_input.hash_column].to_numpy()


def _is_known(target: str) -> bool:
    return target in ("binary", "multiclass", "ordinal")


KEYS_OF_FORMAT: dict[int, type[Keys]] = {1: Format2Keys, 2: Format2Keys}
