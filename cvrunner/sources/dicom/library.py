"""Imports pydicom so that GDCM cannot break the import, and no warning can quote a header."""

import logging
import sys
import warnings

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

__all__ = ["pydicom"]
