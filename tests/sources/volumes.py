"""Synthetic DICOM series, RTSTRUCT and SEG files. Arrays are (z, y, x), and places are in LPS millimetres."""

import numpy as np

from cvrunner.sources.dicom.library import pydicom, uid
from tests.sources.scans import item, write_dicom, write_nifti

AXIAL, CORONAL, SAGITTAL = (1, 0, 0, 0, 1, 0), (1, 0, 0, 0, 0, -1), (0, 1, 0, 0, 0, -1)
FRAME_OF_REFERENCE = "1.2.826.0.1.3680043.8.498.1"
SPACING = (1.0, 1.0, 3.0)


def series_uid(folder, number=1):
    return uid.generate_uid(entropy_srcs=[str(folder), str(number)])


def _decimals(values):
    return [f"{value:.10g}" for value in np.ravel(values)]


def write_series(
    folder, values, spacing=SPACING, origin=(0, 0, 0), cosines=AXIAL, corners=None, number=1, name="{}.dcm", **elements
):
    """Writes a file for each slice, with shuffled names and instance numbers, and returns them in the slices' order.

    `corners` gives each slice's position, for a tilt or uneven gaps. `elements` go to `write_dicom`.
    """
    if corners is None:
        corners = origin + np.outer(np.arange(len(values)), spacing[2] * np.cross(cosines[:3], cosines[3:]))
    shared = {
        "Modality": "CT",
        "PatientID": f"id-{folder.name}",
        "StudyInstanceUID": series_uid(folder, "study"),
        "SeriesInstanceUID": series_uid(folder, number),
        "SeriesNumber": number,
        "FrameOfReferenceUID": FRAME_OF_REFERENCE,
        "ImageOrientationPatient": _decimals(cosines),
        "PixelSpacing": _decimals(spacing[1::-1]),
    }
    return [
        write_dicom(
            folder / name.format(f"{number}-{shuffled:03d}"),
            np.ascontiguousarray(layer),
            **shared | {"InstanceNumber": int(shuffled), "ImagePositionPatient": _decimals(corner)} | elements,
        )
        for layer, corner, shuffled in zip(
            values, corners, np.random.default_rng(0).permutation(len(values)), strict=True
        )
    ]


def write_volume(path, values, spacing=SPACING, origin=(0, 0, 0)):
    """Writes a NIfTI file that lies where the axial series with these arguments does."""
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = origin
    return write_nifti(path, values.T, np.diag([-1, -1, 1, 1]) @ affine)


def _functional_groups(corners, spacing, cosines):
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=_decimals(cosines))],
        PixelMeasuresSequence=[item(PixelSpacing=_decimals(spacing[1::-1]), SpacingBetweenSlices=spacing[2])],
    )
    frames = [item(PlanePositionSequence=[item(ImagePositionPatient=_decimals(corner))]) for corner in corners]
    return {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}


def write_multiframe(path, values, corners, spacing=SPACING, cosines=AXIAL, **elements):
    return write_dicom(path, values, **_functional_groups(corners, spacing, cosines), **elements)


def rectangle(left, front, right, back, z):
    return [(left, front, z), (right, front, z), (right, back, z), (left, back, z)]


def write_rtstruct(path, structures, series="1.2.3", frame_of_reference=FRAME_OF_REFERENCE):
    """`structures` gives the contours of each name, each as (points, 3). They are numbered from 1."""
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series)])
    dataset = item(
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="RTSTRUCT",
        ReferencedFrameOfReferenceSequence=[item(RTReferencedStudySequence=[study])],
        StructureSetROISequence=[
            item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame_of_reference)
            for number, name in enumerate(structures, 1)
        ],
        ROIContourSequence=[
            item(
                ReferencedROINumber=number,
                ContourSequence=[
                    item(ContourGeometricType="CLOSED_PLANAR", ContourData=_decimals(points)) for points in contours
                ],
            )
            for number, contours in enumerate(structures.values(), 1)
        ],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    pydicom.dcmwrite(path, dataset, implicit_vr=True, little_endian=True, enforce_file_format=True)
    return path


def write_seg(path, structures, files, kind="BINARY", **options):
    """Writes a SEG with highdicom. `structures` gives each name's (z, y, x) mask on the `files` of `write_series`."""
    import highdicom
    from pydicom.sr.codedict import codes

    sources = [pydicom.dcmread(file) for file in files]
    for source in sources:
        source.SOPClassUID, source.SliceThickness = uid.CTImageStorage, 1
        for keyword in ("PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate"):
            source.setdefault(keyword, "")
        source.StudyTime = ""
    segments = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, name in enumerate(structures, 1)
    ]
    masks = np.stack(list(structures.values()), axis=-1).astype(np.float32 if kind == "FRACTIONAL" else np.uint8)
    ids = uid.generate_uid(), 99, uid.generate_uid(), 1
    path.parent.mkdir(parents=True, exist_ok=True)
    highdicom.seg.Segmentation(sources, masks, kind, segments, *ids, "none", "none", "1", "1", **options).save_as(path)
    return path
