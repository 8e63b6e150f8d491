"""Decodes a cohort's images once, into the file that its fits read, and audits them on the way."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cvrunner.audit import Finding
from cvrunner.audit.checks import Audit, audit_cohort
from cvrunner.audit.duplicates import ImageSummary
from cvrunner.audit.pixels import contrast_finding, header_finding
from cvrunner.audit.technical_traits import traits_finding, traits_of
from cvrunner.cluster.node import SharedFile
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.inputs.interface import Manifest
from cvrunner.inputs.measurements import pixel_columns
from cvrunner.inputs.workspace import Workspace
from cvrunner.sources.decoding import BitDepths, decode_all
from cvrunner.sources.framing import Framing
from cvrunner.sources.pixel_cache import PixelIndex, ResizedImage, cache_bytes, resize_image, write_pixels
from cvrunner.sources.scaling import IntensityScale

PixelShape = tuple[int, float, Framing]  # the side of the network's input, the least area of a crop, and the framing


@dataclass(frozen=True)
class DecodedImages:
    summaries: list[ImageSummary]
    file: SharedFile
    index: PixelIndex


def decoded(workspace: Workspace, shape: PixelShape) -> DecodedImages:
    """Returns the cohort's images in this shape, which are decoded when they are first asked for."""
    return workspace.once(("images", shape), lambda: _decode(workspace, shape))


def _decode(workspace: Workspace, shape: PixelShape) -> DecodedImages:
    cohort, summaries = workspace.cohort, []
    workspace.require_space(cache_bytes(len(cohort.images), shape[0]), "The decoded images need")
    workspace.progress.say("Decoding the images.")

    def resized() -> Iterator[ResizedImage]:
        both = decode_all(
            cohort.paths, workspace.scale, lambda whole: (ImageSummary.of(whole), resize_image(whole, *shape))
        )
        for summary, image in both:
            summaries.append(summary)
            yield image

    with workspace.scratch.writing(name := f"images-{fingerprint(shape)}") as file:
        index = write_pixels(file, resized())
    hashes = [summary.pixel_hash for summary in summaries]
    if "pixel_hash" in cohort.images and hashes != cohort.images["pixel_hash"].tolist():
        raise InputError("Some images have changed since the run first read them. Repeat the run's command.")
    return DecodedImages(
        summaries, SharedFile(f"images-{fingerprint(hashes, shape)}", workspace.scratch.path(name)), index
    )


def _summaries(workspace: Workspace, shape: PixelShape | None) -> list[ImageSummary]:
    """Returns a summary of each image. Without a shape, the pixels are looked at and dropped."""
    if shape:
        return decoded(workspace, shape).summaries
    return list(decode_all(workspace.cohort.paths, workspace.scale, ImageSummary.of))


def audit_images(workspace: Workspace, shape: PixelShape | None) -> Audit:
    """Chooses the workspace's scale, and audits the images under it."""
    cohort, config = workspace.cohort, workspace.config
    stated = config.intensity and config.intensity.scale
    depths = BitDepths.of(cohort.paths) if not stated or stated.is_by_depth else None
    workspace.scale = stated or IntensityScale(depths.cohort_depth if depths else 8)
    summaries = _summaries(workspace, shape)
    if depths and depths.peak.any():
        cohort = cohort.with_columns(bit_depth=depths.needed)
    audit = audit_cohort(cohort.with_columns(**pixel_columns(summaries)), summaries, config.duplicates == "join")
    of_scale = list(_scaling_findings(workspace, summaries, depths))
    if "label" not in cohort.images:
        return replace(audit, findings=[*audit.findings, *of_scale], traits=traits_of(cohort))
    return replace(audit, findings=[*audit.findings, traits_finding(audit.cohort), *of_scale])


def index_new_images(workspace: Workspace, shape: PixelShape | None) -> Manifest:
    summaries = new_image_summaries(workspace, shape)
    return Manifest([each.pixel_hash for each in summaries], [each.is_blank for each in summaries])


def new_image_summaries(workspace: Workspace, shape: PixelShape | None) -> list[ImageSummary]:
    """Decodes new images under the workspace's scale, which is a finished run's and must suit them."""
    scale = workspace.scale
    depths = BitDepths.of(workspace.cohort.paths) if scale.is_by_depth else None
    if depths and depths.cohort_depth > scale.depth and not workspace.config.intensity:
        raise InputError(
            f"These images use {depths.cohort_depth} bits, but the run's use {scale.depth}. Scale them to match."
        )
    summaries = _summaries(workspace, shape)
    for finding in _scaling_findings(workspace, summaries, depths):
        workspace.progress.say(f"Note: {finding.text}")
    return summaries


def _scaling_findings(
    workspace: Workspace, summaries: list[ImageSummary], depths: BitDepths | None
) -> Iterator[Finding]:
    """Yields a finding for each way in which the 8-bit pixels may differ from what their files were meant to show."""
    names, scale = workspace.cohort.images["image"], workspace.scale
    if depths and len(clipped := names[depths.peak > scale.depth]):
        which = f"{counted(len(clipped), 'image')}: {truncated_list(clipped, 5)}"
        yield Finding("Bit depth", True, f"Values above {scale.depth} bits were read as white in {which}.")
    cohort = workspace.cohort
    yield from filter(None, [contrast_finding(cohort, summaries, scale), header_finding(cohort, summaries)])
