"""How an arm's bags were made, as run.json stores it and the methods text says it."""

from dataclasses import dataclass, field
from typing import Any, Self

from cvrunner.core.phrases import counted, naturally_sorted
from cvrunner.sources.bag_manifest import BagManifest
from cvrunner.sources.bag_origin import Origin


@dataclass(frozen=True)
class Origins:
    """The bags of one arm share their encoder, and those of one magnification share their tiles' size and scale."""

    by_magnification: dict[str, Origin] = field(default_factory=dict)
    unstated: int = 0  # the number of bags that state nothing, beside others that do

    @classmethod
    def of(cls, manifest: BagManifest) -> Self:
        return cls({name: each for name, each in manifest.origins.items() if each.stated}, len(manifest.without_origin))

    @classmethod
    def restored(cls, provenance: dict[str, Any]) -> Self:
        """Reads what `stored` returned. A run of an earlier release has none of it."""
        origins = {name: Origin(**stated) for name, stated in provenance.get("origins", {}).items()}
        return cls(origins, provenance.get("without_origin", 0))

    def stored(self) -> dict[str, Any]:
        origins = {name: origin.stated for name, origin in self.by_magnification.items()}
        return {name: value for name, value in {"origins": origins, "without_origin": self.unstated}.items() if value}

    def differences(self, trained: Self) -> list[str]:
        return list(dict.fromkeys(text for own, other in self._pairs(trained) for text in own.differences(other)))

    def unchecked(self, trained: Self) -> list[str]:
        return list(dict.fromkeys(name for own, other in self._pairs(trained) for name in own.unchecked(other)))

    def _pairs(self, other: Self) -> list[tuple[Origin, Origin]]:
        """Returns both origins of each of its own magnifications, or of the other's if it states nothing."""
        return [
            (self.by_magnification.get(name, Origin()), other.by_magnification.get(name, Origin()))
            for name in self.by_magnification or other.by_magnification
        ]

    def describe(self) -> list[str]:
        """Returns the sentences of the methods text."""
        origins = {name: self.by_magnification[name] for name in naturally_sorted(self.by_magnification)}
        encoder = next((origin.describe_encoder() for origin in origins.values()), "")
        tiles = {name: text for name, origin in origins.items() if (text := origin.describe_tiles())}
        cut = " and ".join(f"{text} (for {name})" for name, text in tiles.items())
        if len(tiles) == len(origins) and len(set(tiles.values())) == 1:
            cut = next(iter(tiles.values()))
        if not (parts := [f"{word} {text}" for word, text in (("by", encoder), ("from", cut)) if text]):
            return []
        silent = [f"For {counted(self.unstated, 'bag')}, the file did not say so."] if self.unstated else []
        return [f"According to their files, the vectors were computed {' '.join(parts)}.", *silent]
