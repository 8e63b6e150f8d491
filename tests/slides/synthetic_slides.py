"""Tiled TIFF and DICOM files that OpenSlide reads."""

import io
from itertools import product

import numpy as np
import pydicom
import tifffile
from PIL import Image

GLASS, STAIN = (238, 240, 238), (190, 110, 170)


def section(width=512, height=384, tissue=(128, 64, 384, 192), seed=0):
    """Glass, with a rectangle of tissue: left, top, right, bottom. Each 16 × 16 block of that has its own shade."""
    pixels, (left, top, right, bottom) = np.full((height, width, 3), GLASS, np.uint8), tissue
    shades = np.random.default_rng(seed).integers(-30, 30, (height // 16, width // 16, 3)).repeat(16, 0).repeat(16, 1)
    pixels[top:bottom, left:right] = (STAIN + shades)[top:bottom, left:right]
    return pixels


def write_slide(path, pixels, mpp=0.25, levels=(1,)):
    """In Aperio's layout."""
    description = "Aperio synthetic" + (f"|MPP = {mpp}" if mpp else "")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        for step in levels:
            file.write(
                pixels[::step, ::step], tile=(64, 64), compression="zlib", description=description, metadata=None
            )
    return path


def damage_a_tile(path, tile):
    with tifffile.TiffFile(path) as file:
        offset = file.pages[0].dataoffsets[tile]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 12)


def write_tiff(path, pixels, mpp=0.25, tags=None, **layout):
    """A generic tiled TIFF. `tags` are overwritten afterwards, so that the header can be wrong."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scale = {"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, pixels, **{"tile": (64, 64), **scale, **layout})
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in (tags or {}).items():
            file.pages[0].tags[name].overwrite(value)
    return path


def write_dicom_slide(folder, pixels, series="1.2.3", levels=(1, 2), side=128, **elements):
    """A file of JPEG frames for each level, at 0.25 microns a pixel. Returns the file of level 0."""
    folder.mkdir(parents=True, exist_ok=True)
    for step in levels:
        level, frames = Image.fromarray(pixels[::step, ::step]), []
        for y, x in product(range(0, level.height, side), range(0, level.width, side)):
            level.crop((x, y, x + side, y + side)).save(frame := io.BytesIO(), "JPEG", quality=95, subsampling=1)
            frames.append(frame.getvalue())
        data, shared, measures = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
        measures.PixelSpacing = [0.00025 * step] * 2
        shared.PixelMeasuresSequence = [measures]
        data.file_meta = pydicom.dataset.FileMetaDataset()
        data.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
        header = {
            "SOPClassUID": pydicom.uid.VLWholeSlideMicroscopyImageStorage,
            "SOPInstanceUID": f"{series}.{step}",
            "SeriesInstanceUID": series,
            "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
            "DimensionOrganizationType": "TILED_FULL",
            "SharedFunctionalGroupsSequence": [shared],
            **{"TotalPixelMatrixColumns": level.width, "TotalPixelMatrixRows": level.height},
            **{"Rows": side, "Columns": side, "NumberOfFrames": len(frames)},
            **{"SamplesPerPixel": 3, "PhotometricInterpretation": "YBR_FULL_422", "PlanarConfiguration": 0},
            **{"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0},
            "PixelData": pydicom.encaps.encapsulate(frames),
        }
        data.update(header | elements)
        data.save_as(folder / f"{series}-{step}.dcm", enforce_file_format=True)
    return folder / f"{series}-{levels[0]}.dcm"
