"""What the terminal says about a cohort's slides: their scales, and any slide that is unlike the rest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import isclose
from statistics import median_low

import pandas as pd

from cvrunner.core.phrases import counted, truncated_list
from cvrunner.slides.scale import TOLERANCE
from cvrunner.slides.tiling import ScaledSlide

MAX_SCALE_RATIO = 1.3  # scanners' 20× runs from about 0.44 to 0.55 microns a pixel
MAX_TILES_RATIO = 20


def describe_scales(slides: Sequence[ScaledSlide]) -> Iterator[str]:
    counts = Counter(f"{slide.mpp:.3g}" for slide in slides).most_common()
    scales = truncated_list(f"{mpp} ({counted(count, 'slide')})" for mpp, count in counts)
    yield f"The slides' microns a pixel: {scales}."
    usual = median_low(slide.mpp for slide in slides)
    unlike = [slide for slide in slides if max(slide.mpp / usual, usual / slide.mpp) > MAX_SCALE_RATIO]
    if unlike:
        yield (
            f"Warning: the median scale is {usual:.3g} microns a pixel, and these slides are unlike it: "
            f"{truncated_list(f'{slide.name} ({slide.mpp:.3g})' for slide in unlike)}. Check that their scale is "
            "right, and that it does not follow the label."
        )
    if overridden := [slide for slide in slides if slide.is_scale_given and _states_another_scale(slide)]:
        changes = (f"{slide.name} ({slide.mpp:.3g} for {slide.stated.across:.3g})" for slide in overridden)
        yield (
            f"Warning: your scale replaces the one that these slides state: {truncated_list(changes)}. "
            "--slide-mpp applies to every slide, and an `mpp` column to its own rows."
        )
    if doubtful := [slide for slide in slides if slide.stated.contradiction and not slide.is_scale_given]:
        doubts = (f"{slide.name} ({slide.mpp:.3g} is used, but {slide.stated.contradiction})" for slide in doubtful)
        yield (
            f"Warning: these slides' headers disagree about their scale: {truncated_list(doubts)}. "
            "An `mpp` column settles it."
        )


def _states_another_scale(slide: ScaledSlide) -> bool:
    return slide.stated.across > 0 and not isclose(slide.stated.across, slide.mpp, rel_tol=TOLERANCE)


def describe_tissue_files(flag: str, given: Sequence[str], others: Sequence[str]) -> Iterator[str]:
    yield f"{flag} places the tiles of {counted(len(given), 'slide')}."
    if others:
        yield f"Note: {flag} has no file for these slides, so their tissue is detected: {truncated_list(others)}."


def describe_tiles(done: pd.DataFrame) -> Iterator[str]:
    """Yields notes on the summary's rows of the slides that have features."""
    if len(marked := done[done["pen_tiles"] > 0].sort_values("pen_tiles", ascending=False, kind="stable")):
        yield (
            f"Note: left out {counted(marked['pen_tiles'].sum(), 'tile')} with the colours of pen marks: "
            f"{_with_counts(marked, 'pen_tiles')}. If that is a stain, such as trichrome, use --keep-pen."
        )
    usual = done["tiles"].median()
    if len(unlike := done[~done["tiles"].between(usual / MAX_TILES_RATIO, usual * MAX_TILES_RATIO)]):
        yield (
            f"Warning: the median slide has {usual:,.0f} tiles, and these are unlike it: "
            f"{_with_counts(unlike, 'tiles')}. Check their scale and their thumbnails."
        )


def _with_counts(rows: pd.DataFrame, column: str) -> str:
    return truncated_list(f"{name} ({count:,})" for name, count in zip(rows["slide"], rows[column], strict=True))
