"""The settings of a fit."""

from collections.abc import Collection
from dataclasses import dataclass, fields

# These are in every fine-tuned fit's key. A later field is there only when it is not at its default, since a key is
# also the fit's seed: a new field must rename no stored fit.
ALWAYS_IN_KEY = (
    *("epochs", "batch_size", "learning_rate", "weight_decay", "schedule", "plateau_patience", "stop_patience"),
    *("min_crop_area", "flip_probability", "rotation_degrees", "colour_jitter"),
)


@dataclass(frozen=True)
class Recipe:
    """The config keys of the same names explain these. A new field needs a default that changes no result."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    schedule: str
    plateau_patience: int
    stop_patience: int
    min_crop_area: float
    flip_probability: float
    rotation_degrees: float
    colour_jitter: float
    probe_c: float = 0.01
    max_bag_size: int = 512

    def for_key(self, unused: Collection[str] = ()) -> dict[str, object]:
        values = {}
        for each in fields(self):
            value = getattr(self, each.name)
            if each.name not in unused and (each.name in ALWAYS_IN_KEY or value != each.default):
                # 15 and 15.0 must give one name.
                values[each.name] = int(value) if isinstance(value, float) and value.is_integer() else value
        return values
