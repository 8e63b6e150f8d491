"""Chooses a series among a folder's DICOM files, orders its slices by their position, and decodes them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint
from cvrunner.core.phrases import counted, naturally_sorted, truncated_list
from cvrunner.sources.dicom import Dicom
from cvrunner.sources.dicom.dataset import Header, Stack
from cvrunner.sources.dicom.folder import dicom_files
from cvrunner.sources.interface import UnreadableError
from cvrunner.sources.scan import split_series, stored_path
from cvrunner.sources.volumes.grid import SliceStack
from cvrunner.sources.volumes.headers import DicomFile, Plane, kind_of_repeat
from cvrunner.sources.volumes.values import stacked

LOCALISER = "a localiser, or another image that is no slice of the volume, was left out"
COPIES = "a second copy of a slice was left out"
SAME_POSITION = 0.01  # in millimetres
MAX_STRAYS = 3  # images in another plane or of another size, that a series may hold beside its slices


@dataclass(frozen=True)
class Frame:
    file: DicomFile
    index: int

    @property
    def plane(self) -> Plane:
        return self.file.planes[self.index]

    def is_like(self, other: "Frame") -> bool:
        """Returns whether the two are parallel and of one size, to within a third of a pixel at the far corner."""
        mine, others = self.plane, other.plane
        drift = max(np.abs(mine.across - others.across).max(), np.abs(mine.down - others.down).max())
        pixel = np.abs(mine.across).max()
        return self.file.size == other.file.size and 3 * drift * max(self.file.size or ()) <= pixel


@dataclass(frozen=True)
class Series:
    """The slices of one volume, in the order of their positions."""

    frames: Sequence[Frame]
    stack: SliceStack
    notes: tuple[str, ...]

    @classmethod
    def of(cls, files: Sequence[DicomFile], has_other_images: bool = False) -> "Series":
        """Returns the volume that one series' files make, and refuses if they make none."""
        placed = _frames_of(files)
        frames = _parallel(placed)
        left_out = has_other_images or len(frames) < len(placed) or not all(map(_holds_slices, files))
        distinct = _without_copies(frames)
        ordered = _by_position(distinct)
        first = ordered[0]
        corners, (rows, columns) = np.array([frame.plane.corner for frame in ordered]), first.file.size or (0, 0)
        stack = SliceStack(corners, first.plane.across, first.plane.down, rows, columns)
        notes = [note for note, holds in ((LOCALISER, left_out), (COPIES, len(distinct) < len(frames))) if holds]
        return cls(ordered, stack, (*notes, *stack.notes))

    @property
    def middle(self) -> Frame:
        return self.frames[len(self.frames) // 2]

    def decode(self) -> tuple[np.ndarray, tuple[str, ...], set[float]]:
        """Returns the rescaled (z, y, x) values, notes on them, and the values that the headers call padding."""
        conflicts: dict[str, None] = {}
        padding: set[float] = set()

        def layers() -> Iterator[np.ndarray]:
            frames_left, decoded = Counter(frame.file for frame in self.frames), {}
            for frame in self.frames:
                with Dicom().reading_errors(frame.file.path):
                    if frame.file not in decoded:
                        decoded[frame.file] = Stack(Header(frame.file.path))
                    frames_left[frame.file] -= 1
                    file = decoded[frame.file] if frames_left[frame.file] else decoded.pop(frame.file)
                    layer = file.modality_values(frame.index)
                conflicts.update(dict.fromkeys(file.conflicts))
                padding.update(np.unique(layer[file.padding(frame.index)]).tolist())
                yield layer[..., 0]

        try:
            values, notes = stacked(layers(), (len(self.frames), self.stack.rows, self.stack.columns))
        except InputError as error:
            raise _slice_error(error, [frame.file.path for frame in self.frames]) from None
        return values, (*conflicts, *notes), padding


def _slice_error(error: InputError, paths: Sequence[Path]) -> UnreadableError:
    """Returns a file's error without its folder, since the path of the series will be put before it."""
    cause = error.args[0].removeprefix(f"{paths[0]}: ") if len(set(paths)) == 1 else error.args[0]
    return UnreadableError(cause.removeprefix(str(paths[0].parent)).lstrip("/\\"))


def read_series(path: Path) -> Series:
    """Returns the series in a file, or in a folder whose name may end in a suffix such as `#series-3`."""
    place, suffix = stored_path(path), split_series(path.name)[1]
    if not place.is_dir():
        if suffix:
            raise UnreadableError(f"only a folder has series to choose from; leave out {suffix}")
        Header(place)  # which names what is wrong with a file that holds no image
        file = DicomFile.of(place)
        if file.is_mask:
            raise UnreadableError("it is a mask, and no scan")
        return Series.of([file])
    files = [DicomFile.of(each) for each in dicom_files(place)]
    if not (series := series_among(files)):
        check_undamaged(files)
        raise UnreadableError(
            "it holds no DICOM image; name the folder that the slices lie in, or see `cvrunner index`"
        )
    chosen = _named(series, suffix) if suffix else only_volume(series)
    check_undamaged(files, chosen)
    return Series.of(chosen, has_other_images=not suffix and len(series) > 1)


def series_among(files: Iterable[DicomFile]) -> dict[str, list[DicomFile]]:
    """Returns the images of each series in a folder, by the suffix that chooses it."""
    by_uid = defaultdict(list)
    for file in files:
        if file.size:
            by_uid[file.series].append(file)
    numbers = Counter(each[0].series_number for each in by_uid.values())
    return {
        f"#series-{each[0].series_number}{_hash_suffix(uid) if numbers[each[0].series_number] > 1 else ''}": each
        for uid, each in by_uid.items()
    }


def _hash_suffix(uid: bytes) -> str:
    return f"-{bytes_fingerprint(uid)[:8]}"


def _named(series: dict[str, list[DicomFile]], suffix: str) -> list[DicomFile]:
    for name, files in series.items():
        if suffix in (name, name + _hash_suffix(files[0].series)):  # the longer still holds once its twin is gone
            return files
    raise UnreadableError(f"it has no {suffix}; it has {_listed(series)}")


def only_volume(series: dict[str, list[DicomFile]]) -> list[DicomFile]:
    """Returns the one series that has several slices, and is no localiser."""
    if len(series) == 1:
        return next(iter(series.values()))
    counts = {name: sum(len(file.planes) for file in filter(_holds_slices, files)) for name, files in series.items()}
    volumes = {name: series[name] for name, count in counts.items() if count > 1}
    if not volumes:
        raise UnreadableError(f"none of its {len(series):,} series has two slices with a position, so it is no volume")
    if len(volumes) > 1:
        raise UnreadableError(f"it holds {len(volumes):,} series; add one of these to its name: {_listed(volumes)}")
    return next(iter(volumes.values()))


def _listed(series: dict[str, list[DicomFile]]) -> str:
    return truncated_list(f"{name} ({counted(len(series[name]), 'file')})" for name in naturally_sorted(series))


def check_undamaged(files: Iterable[DicomFile], series: Sequence[DicomFile] = ()) -> None:
    """Refuses a damaged file that may be a slice of the series, whose loss could otherwise go unseen at either end."""
    uids = {file.series for file in series}
    damaged = [file for file in files if file.is_damaged and (file.series in uids or not file.series or not uids)]
    if damaged:
        names = truncated_list((file.path.name for file in damaged), 3)
        raise UnreadableError(f"it holds {counted(len(damaged), 'damaged file')}: {names}")


def _holds_slices(file: DicomFile) -> bool:
    return bool(file.planes) and file.is_grey and not file.is_localiser


def _frames_of(files: Sequence[DicomFile]) -> list[Frame]:
    if not any(map(_holds_slices, files)):
        if any(file.is_localiser for file in files):
            raise UnreadableError("it is a localiser, and no volume")
        cause = "are in colour" if any(file.planes for file in files) else "state no position"
        raise UnreadableError(f"it is no volume: its images {cause}")
    if (unplaced := sum(not file.planes for file in files)) > MAX_STRAYS:
        raise UnreadableError(f"{unplaced:,} of its {len(files):,} files state no position")
    return [Frame(file, index) for file in filter(_holds_slices, files) for index in range(len(file.planes))]


def _parallel(frames: Sequence[Frame]) -> list[Frame]:
    """Returns the frames without the few that lie in another plane, as the first image of a reformat often does."""
    rest = list(frames)
    for _ in range(MAX_STRAYS + 1):
        alike = [frame for frame in rest if frame.is_like(rest[0])]
        if len(frames) - len(alike) <= min(MAX_STRAYS, len(alike) / 3):
            return alike
        rest = [frame for frame in rest if not frame.is_like(rest[0])]
    raise UnreadableError("it is no volume: its images differ in their plane, their size or their pixel spacing")


def _without_copies(frames: Sequence[Frame]) -> list[Frame]:
    # An anonymiser may have given all files one uid, so the position must agree too.
    keys = [(frame.file.instance or frame.file.path, frame.index, *frame.plane.corner) for frame in frames]
    return list(dict(zip(keys, frames, strict=True)).values())


def _by_position(frames: Sequence[Frame]) -> list[Frame]:
    if len(frames) == 1:
        raise UnreadableError("it is one slice, and no volume; name the folder that holds all the slices of its series")
    depths = np.array([frame.plane.corner for frame in frames]) @ frames[0].plane.normal
    order = np.argsort(depths)
    positions = np.split(order, 1 + np.flatnonzero(np.diff(depths[order]) > SAME_POSITION))
    if len(repeats := max(positions, key=len)) > 1:
        kind = kind_of_repeat([(frames[each].file.path, frames[each].index) for each in repeats])
        raise UnreadableError(
            f"it has {len(repeats):,} {kind} at one position; save each volume by itself, as dcm2niix does"
        )
    return [frames[each] for each in order]
