"""The two designs of a study."""

from typing import Literal

Design = Literal["cv", "fixed-split"]
