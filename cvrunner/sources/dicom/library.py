"""Sets pydicom up: GDCM cannot break its import, no warning can quote a header, and imagecodecs decompresses frames.

Of pydicom's own decoders for lossless JPEG, one is under the GPL, and GDCM aborts the process on a damaged frame.
"""

import logging
import sys
import warnings
from typing import Any

import imagecodecs
import numpy as np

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


def _jpeg(frame: bytes, colours: str) -> np.ndarray:
    """Decodes a JPEG frame in its own colour space, because pydicom converts the colours as the header names them."""
    space = "RGB" if colours == "RGB" else "YCbCr" if colours.startswith("YBR") else "GRAYSCALE"
    return imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)


def decode_frame(frame: bytes, runner: Any) -> bytes:
    syntax, colours = runner.transfer_syntax, runner.photometric_interpretation
    if syntax in uid.JPEGTransferSyntaxes:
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


def stored_values(dataset: Any) -> np.ndarray:
    """Returns the values of all frames. The decoder is named, so that they do not depend on what else is installed."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in (*SYNTAXES, *uid.UncompressedTransferSyntaxes, uid.RLELossless):
        name = syntax.name if syntax.keyword else "a private one"
        raise UnreadableError(f"cvrunner cannot undo its compression ({name}); save it uncompressed")
    plugin = PLUGIN if syntax in SYNTAXES else "pydicom" if syntax == uid.RLELossless else ""
    return pydicom.pixels.pixel_array(dataset, decoding_plugin=plugin, allow_excess_frames=False)
