"""Sets pydicom up: GDCM cannot break its import, no warning can quote a header, and imagecodecs decompresses frames.

Of pydicom's own decoders for lossless JPEG, one is under the GPL, and GDCM aborts the process on a damaged frame.
"""

import io
import logging
import sys
import warnings
from contextlib import suppress
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from cvrunner.sources.interface import UnreadableError

# pydicom imports GDCM where that is installed, and GDCM fails if it finds any folder named `dl` on the path.
_hidden = "dl" not in sys.modules
if _hidden:
    sys.modules["dl"] = None  # type: ignore[assignment]
try:
    import pydicom
    import pydicom.pixels
finally:
    if _hidden:
        del sys.modules["dl"]

# Its warnings quote the header.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").propagate = False


uid = pydicom.uid
PLUGIN = "cvrunner"
YCBCR = ("YBR_FULL", "YBR_FULL_422")


def _jpeg(frame: bytes, colours: str) -> np.ndarray:
    """Decodes a JPEG frame in its own colour space, because the header may name the wrong one."""
    space = "RGB" if colours == "RGB" else "YCbCr" if colours.startswith("YBR") else "GRAYSCALE"
    return imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)


def _marked_colours(frame: bytes) -> str | None:
    """Returns the colour space that a baseline JPEG's Adobe marker or subsampling shows. pydicom reads neither."""
    with suppress(OSError):
        jpeg: Any = Image.open(io.BytesIO(frame), formats=["JPEG"])
        if (transform := jpeg.info.get("adobe_transform")) is not None:
            return "YBR_FULL" if transform else "RGB"
        ids, *sampling, _ = zip(*jpeg.layer, strict=True)
        if bytes(ids).upper() != b"RGB" and any(len(set(factors)) > 1 for factors in sampling):
            return "YBR_FULL"
    return None


def decode_frame(frame: bytes, runner: Any) -> bytes:
    syntax, colours = runner.transfer_syntax, runner.photometric_interpretation
    if syntax in uid.JPEGTransferSyntaxes:
        if syntax == uid.JPEGBaseline8Bit and runner.samples_per_pixel == 3:
            runner.set_option("photometric_interpretation", colours := _marked_colours(frame) or colours)
        samples = _jpeg(frame, colours)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        samples = imagecodecs.jpegls_decode(frame)
    else:
        samples = imagecodecs.jpeg2k_decode(frame)
        if colours in ("YBR_ICT", "YBR_RCT"):  # the codec undoes these itself
            runner.set_option("photometric_interpretation", "RGB")
    if samples.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("the frame and the header differ in size")
    runner.set_option("planar_configuration", 0)
    return samples.astype(runner.pixel_dtype).tobytes()


SYNTAXES = (
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *(uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K),
)


def is_available(syntax: str) -> bool:
    """Returns whether this plugin decodes a transfer syntax, which pydicom asks of every plugin."""
    return syntax in SYNTAXES


for _syntax in SYNTAXES:
    pydicom.pixels.get_decoder(_syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))


def require_decoder(syntax: Any) -> None:
    if syntax not in (*SYNTAXES, *uid.UncompressedTransferSyntaxes, uid.RLELossless):
        name = syntax.name if syntax.keyword else "a private one"
        raise UnreadableError(f"cvrunner cannot undo its compression ({name}); save it uncompressed")


def decoded_samples(dataset: Any) -> tuple[np.ndarray, str]:
    """Returns all frames' samples with all their bits, and the colour space that the codec or else the header names.

    The decoder is named, so that the samples do not depend on what else is installed.
    """
    syntax = dataset.file_meta.TransferSyntaxUID
    plugin = PLUGIN if syntax in SYNTAXES else "pydicom" if syntax == uid.RLELossless else ""
    options: Any = {"allow_excess_frames": False, "correct_unused_bits": False}
    samples, stated = pydicom.pixels.get_decoder(syntax).as_array(dataset, raw=True, decoding_plugin=plugin, **options)
    return samples, str(stated["photometric_interpretation"])
