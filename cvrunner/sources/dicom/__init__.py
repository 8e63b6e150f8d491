"""Reads DICOM files. The other modules of this package import pydicom, which is an extra."""

from pathlib import Path
from typing import ClassVar

from cvrunner.core.versions import require
from cvrunner.sources.interface import TechnicalTraits
from cvrunner.sources.scan import LoadedScan, ScanSource, Slices


class Dicom(ScanSource):
    name = "DICOM"
    suffixes = (".dcm", ".dicom", ".ima")
    signature = rb".{128}DICM"
    version = 2
    libraries: ClassVar[tuple[str, ...]] = ("pydicom", "imagecodecs")

    def require_library(self) -> None:
        require("pydicom", "dicom", "Reading DICOM")

    def slices(self, path: Path, plane: str | None) -> Slices | None:
        from cvrunner.sources.dicom.dataset import Header

        return Header(path).slices(plane)

    def load(self, path: Path) -> LoadedScan:
        from cvrunner.sources.dicom.dataset import Header, Stack

        return Stack(Header(path)).values

    def technical_traits(self, path: Path) -> TechnicalTraits:
        from cvrunner.sources.dicom.dataset import Header

        with self.reading_errors(path):
            return Header(path).technical_traits

    def patient_id(self, path: Path) -> bytes:
        """Returns the PatientID, which is only for comparing and must reach no output."""
        from cvrunner.sources.dicom.dataset import Header

        return Header(path).patient_id
