"""Synthetic DICOM and NIfTI files."""

import nibabel
import numpy as np

from cvrunner.sources.decoding import decode
from cvrunner.sources.dicom.library import pydicom
from cvrunner.sources.scaling import IntensityScale


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def write_dicom(path, values, kind="MONOCHROME2", compressed=None, **elements):
    """`compressed` is a transfer syntax and the function that encodes a frame in it."""
    dataset = item(SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage, **elements)
    dataset.set_pixel_data(values, kind, 8 * values.itemsize)
    if compressed:
        dataset.file_meta.TransferSyntaxUID, encode = compressed
        dataset.PixelData = pydicom.encaps.encapsulate([bytes(encode(values))])
        dataset["PixelData"].VR = "OB"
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
