"""Names the images whose tissue was lost in scaling, and the files whose headers are wrong."""

from collections import defaultdict
from collections.abc import Hashable

from cvrunner.audit import Finding
from cvrunner.audit.duplicates import ImageSummary
from cvrunner.audit.masks import file_names
from cvrunner.cohort.cohort import Cohort
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.sources.scaling import CHOOSE_A_SCALE, IntensityScale
from cvrunner.sources.tissue import is_lost


def contrast_finding(cohort: Cohort, summaries: list[ImageSummary], scale: IntensityScale) -> Finding | None:
    """Returns the finding on images whose tissue scaling wiped out, if there are any. A volume is judged as a whole."""
    volumes: dict[Hashable, list[int]] = defaultdict(list)
    for row, (patient, file) in enumerate(zip(cohort.images["patient"], file_names(cohort), strict=True)):
        volumes[patient, summaries[row].notes.series or file].append(row)
    contrasts, names = [each.notes.contrast for each in summaries], cohort.images["image"].tolist()
    by_loss = defaultdict(list)
    for rows in volumes.values():
        if is_lost([contrasts[row] for row in rows]):
            for row in rows:
                by_loss[contrasts[row].loss].append(names[row])
    sentences = [
        f"Scaling leaves the tissue of {counted(len(images), 'image')} {loss}: {truncated_list(images, 5)}."
        for loss, images in by_loss.items()
        if loss
    ]
    advice = f"To keep their contrast, {CHOOSE_A_SCALE}." if scale.is_by_depth else "Check `intensity`."
    return Finding("Contrast", True, " ".join([*sentences, advice])) if sentences else None


def header_finding(cohort: Cohort, summaries: list[ImageSummary]) -> Finding | None:
    """Returns the finding on headers that disagree with their pixels or with themselves, if there are any."""
    files: dict[str, dict[str, None]] = defaultdict(dict)  # an ordered set for each conflict
    for file, summary in zip(file_names(cohort), summaries, strict=True):
        for conflict in summary.notes.conflicts:
            files[conflict][file] = None
    sentences = [f"In {counted(len(own), 'file')}, {text}: {truncated_list(own, 5)}." for text, own in files.items()]
    return Finding("Headers", True, " ".join(sentences)) if sentences else None
