"""Reads how a bag was made, as far as its file says, and finds bags that were made in different ways."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import inf, isclose
from pathlib import Path
from typing import Any, Self

from cvrunner.core.formats import from_json
from cvrunner.core.phrases import printable
from cvrunner.sources.bag_file import is_hdf5, read_attributes
from cvrunner.sources.bag_folder import CLAM_FOLDERS, EMBED_SETTINGS

MPP_AT_1X = 10  # the convention by which 0.5 microns a pixel is 20×
TOLERANCE = 0.01  # a scale may have been rounded
MAX_NAME = 200
TRIDENT_FOLDERS = re.compile(r"/([\d.]+)x_(\d+)px_\d+px_overlap/(?:slide_)?features_([^/]+)$")
# STAMP's releases put their version before the extractor's name, or a hash of their code after it.
STAMP_RELEASE = re.compile(r"^STAMP-extract-[^_]+_|(-[0-9a-f]{8})+$")


@dataclass(frozen=True)
class Origin:
    """An origin says how features were made. A field is None where the file does not state it."""

    encoder: str | None = None
    weights_hash: str | None = None
    network: str | None = None  # a hash of the weights, the pooling, the normalisation and the input's size
    mpp: float | None = None
    magnification: float | None = None  # TRIDENT's nominal one, which stands in for `mpp`
    tile_size: float | None = None  # in pixels
    tile_microns: float | None = None

    @cached_property
    def stated(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def of_encoder(self) -> "Origin":
        return Origin(self.encoder, self.weights_hash, self.network)

    @property
    def of_tiles(self) -> Self:
        return replace(self, encoder=None, weights_hash=None, network=None)

    def completed_by(self, other: "Origin") -> "Origin":
        return Origin(**other.stated | self.stated)

    def differences(self, other: "Origin") -> list[str]:
        """Describes each thing that both state differently, as in "the scale is 10×, not 20×"."""
        own, others = self._traits(), other._traits()
        shared = [name for name in own if name in others]
        found = [name for name in shared if not _agree(own[name][0], others[name][0])]
        hashes = [name for name in ("weights' hash", "network's hash") if name in shared]
        # A file of weights may have been renamed. What follows from another difference is not named again.
        idle = {"encoder"} if hashes and hashes[0] not in found else set(hashes[1:])
        idle |= {"tile's width"} if {"scale", "tile size"} & set(found) else set()
        return [f"the {name} is {own[name][1]}, not {others[name][1]}" for name in found if name not in idle]

    def unchecked(self, other: "Origin") -> list[str]:
        """Names the main things that only one of the two states."""
        own, others = self._traits(), other._traits()
        return [name for name in ("encoder", "scale", "tile size") if (name in own) != (name in others)]

    def describe_encoder(self) -> str:
        """Returns a noun phrase for the methods text, which is empty if nothing is stated."""
        weights = f" (weights' hash {self.weights_hash})" if self.weights_hash else ""
        return f"the encoder {self.encoder}{weights}" if self.encoder else ""

    def describe_tiles(self) -> str:
        shown = {name: text for name, (_, text) in self._traits().items()}
        size = shown.get("tile size") or shown.get("tile's width")
        parts = [*([f"of {size}"] if size else []), *([f"at {shown['scale']}"] if "scale" in shown else [])]
        return " ".join(["tiles", *parts]) if parts else ""

    def _traits(self) -> dict[str, tuple[str | float, str]]:
        """Returns the value by which each stated thing is compared, and how it is printed."""
        texts = {"encoder": self.encoder, "weights' hash": self.weights_hash, "network's hash": self.network}
        traits: dict[str, tuple[str | float, str]] = {name: (text, text) for name, text in texts.items() if text}
        if self.mpp:
            traits["scale"] = self.mpp, f"{self.mpp:.4g} microns a pixel"
        elif self.magnification:
            traits["scale"] = MPP_AT_1X / self.magnification, f"{self.magnification:g}×"
        if self.tile_size:
            traits["tile size"] = self.tile_size, f"{self.tile_size:g} pixels"
        if self.tile_microns:
            traits["tile's width"] = self.tile_microns, f"{self.tile_microns:g} microns"
        return traits


def _agree(one: str | float, other: str | float) -> bool:
    if isinstance(one, str) or isinstance(other, str):
        return str(one).casefold() == str(other).casefold()
    return isclose(one, other, rel_tol=TOLERANCE)


def read_origin(path: Path) -> Origin:
    """Returns what a bag's attributes state, and where they are silent, what the tool's folders do."""
    if not is_hdf5(path) and path.parent.name == CLAM_FOLDERS[1]:
        twin = path.parent.with_name(CLAM_FOLDERS[0]) / f"{path.stem}.h5"
        if twin.is_file() and (path.parent.parent / EMBED_SETTINGS).is_file():
            return read_origin(twin)
    stated = read_attributes(path)
    if "cvrunner_key" in stated:
        return _of_embed(path, stated)
    return _of_stamp(stated).completed_by(_of_trident(stated)).completed_by(_of_trident_folders(path))


def _of_embed(path: Path, stated: dict[str, Any]) -> Origin:
    with suppress(OSError):  # an earlier release stated the network only for the whole folder
        settings = from_json((path.parent.parent / EMBED_SETTINGS).read_bytes())
        if isinstance(settings, dict) and settings.get("backbone") == stated.get("backbone"):
            stated = {"network": settings.get("network")} | stated
    encoder, weights_hash, network = (_text(stated.get(name)) for name in ("backbone", "weights_hash", "network"))
    return Origin(encoder, weights_hash, network, _size(stated.get("mpp")), None, _size(stated.get("patch_size")))


def _of_stamp(stated: dict[str, Any]) -> Origin:
    microns = _size(stated.get("tile_size_um", stated.get("tile_size") if stated.get("unit") == "um" else None))
    pixels, name = _size(stated.get("tile_size_px")), _text(stated.get("extractor"))
    mpp = microns / pixels if microns and pixels else None
    return Origin(name and STAMP_RELEASE.sub("", name), mpp=mpp, tile_size=pixels, tile_microns=microns)


def _of_trident(stated: dict[str, Any]) -> Origin:
    magnification = _size(stated.get("target_magnification"))
    # Without a magnification it is CLAM's size, which counts the pixels of whatever level each slide was read at.
    size = _size(stated.get("patch_size")) if magnification else None
    return Origin(_text(stated.get("encoder")), magnification=magnification, tile_size=size)


def _of_trident_folders(path: Path) -> Origin:
    """Reads a path such as `20x_256px_0px_overlap/features_uni_v1/`, which is all that a .pt file has."""
    if not (found := TRIDENT_FOLDERS.search(path.absolute().parent.as_posix())):
        return Origin()
    return Origin(_text(found[3]), magnification=_size(found[1]), tile_size=_size(found[2]))


def _text(value: object) -> str | None:
    if not isinstance(value, str) or value == "None":  # which TRIDENT writes for an encoder without a name
        return None
    return printable(" ".join(value.split()))[:MAX_NAME] or None


def _size(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return float(value) if 0 < float(value) < inf else None
    return None


def common_origins(
    origins: Mapping[Path, Origin], magnifications: Mapping[Path, str]
) -> tuple[dict[str, Origin], dict[Path, str]]:
    """Returns the origin of each magnification's bags, and the fault of each bag that is unlike the others.

    All bags must share their encoder. Their tiles may differ only where the table gives them other magnifications.
    """
    encoder, faults = _common({path: origin.of_encoder for path, origin in origins.items()})
    common = {}
    for name in sorted({magnifications[path] for path in origins}):
        tiles, unlike = _common({path: each.of_tiles for path, each in origins.items() if magnifications[path] == name})
        common[name], faults = encoder.completed_by(tiles), unlike | faults
    return common, faults


def _common(origins: Mapping[Path, Origin]) -> tuple[Origin, dict[Path, str]]:
    """Returns all that the bags state, with the commonest origins deciding, and the faults of those that differ."""
    common, alike, differences = Origin(), 0, {}
    for origin, count in Counter(origins.values()).most_common():
        if found := origin.differences(common):
            differences[origin] = "; ".join(found)
        elif origin.stated:
            common, alike = common.completed_by(origin), alike + count
    unlike = f"it was not made as {alike:,} of the {len(origins):,} bags were"
    return common, {path: f"{unlike}: {differences[each]}" for path, each in origins.items() if each in differences}
