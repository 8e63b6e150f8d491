"""Synthetic DICOM and NIfTI files."""

import nibabel
import numpy as np
from scipy.ndimage import gaussian_filter

from cvrunner.sources.decoding import decode
from cvrunner.sources.dicom.library import pydicom
from cvrunner.sources.scaling import DecodingNotes, IntensityScale

RADIUS = np.hypot(*np.ogrid[-1:1:64j, -1:1:64j])
HEAD, CORNERS = RADIUS < 0.7, RADIUS > 1


def texture(seed=0):
    """Values from 0 to 1 that vary slowly."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=HEAD.shape), 3)
    return (field - field.min()) / np.ptp(field)


def ct(seed=0):
    """Soft tissue from -100 to 200 Hounsfield units, in air."""
    air = np.random.default_rng(seed).normal(-1000, 6, HEAD.shape)
    return np.where(HEAD, 300 * texture(seed) - 100, air).round().astype(np.int16)


def mr(seed=0, head=HEAD):
    air = np.random.default_rng(seed).rayleigh(25, HEAD.shape)
    return np.where(head, 600 + 3400 * texture(seed), air).round().astype(np.uint16)


def notes(path, piece="", **scale):
    return DecodingNotes.of(decode(path.with_name(path.name + piece), IntensityScale(**scale)))


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def write_dicom(path, values, kind="MONOCHROME2", compressed=None, implicit=False, stated=None, **elements):
    """`compressed` is a transfer syntax and the function that encodes a frame in it.

    `stated` overwrites the header once the pixels are in.
    """
    dataset = item(SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage, **elements)
    dataset.set_pixel_data(values, kind, 8 * values.itemsize)
    if compressed:
        dataset.file_meta.TransferSyntaxUID, encode = compressed
        dataset.PixelData = pydicom.encaps.encapsulate([bytes(encode(values))])
        dataset["PixelData"].VR = "OB"
    if implicit:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    dataset.update(stated or {})
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_nifti(path, values, affine=None, **header):
    image = nibabel.Nifti1Image(values, np.eye(4) if affine is None else affine)
    for key, value in header.items():
        image.header[key] = value
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


def grey(path, piece="", **scale):
    return np.asarray(decode(path.with_name(path.name + piece), IntensityScale(**scale)))[..., 0]
