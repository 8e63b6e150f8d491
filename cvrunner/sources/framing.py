"""Says how an image of any shape becomes the square that a network takes."""

from typing import Literal, NamedTuple


class Framing(NamedTuple):
    """An image is fitted to a square by cropping its long side, padding its short side, or stretching it.

    The network then sees the centre of that square, whose side is `fraction` of the square's. timm calls it `crop_pct`.
    """

    fit: Literal["crop", "pad", "stretch"]
    fraction: float = 1.0

    @property
    def is_whole(self) -> bool:
        return self.fit != "crop" and self.fraction == 1

    def side(self, image_size: int) -> int:
        """Returns the side of the square, in pixels."""
        return round(image_size / self.fraction)

    def resized(self, height: int, width: int, image_size: int) -> tuple[int, ...]:
        """Returns the height and width that an image is resized to."""
        side = self.side(image_size)
        if self.fit == "stretch":
            return side, side
        if self.fit == "crop":
            return tuple(int(side * each / min(height, width)) for each in (height, width))
        # Both margins have the same whole number of pixels, so the image's centre is the square's.
        margins = (round(side * (1 - each / max(height, width)) / 2) for each in (height, width))
        return tuple(side - 2 * min(margin, (side - 1) // 2) for margin in margins)

    def describe(self, image_size: int) -> str:
        """Returns the words that complete "Images were ..." in the methods text."""
        side = self.side(image_size)
        resized = {
            "crop": f"a short side of {side} pixels",
            "pad": f"a long side of {side} pixels, padded to a square in the median colour of their own border,",
            "stretch": f"{side} × {side} pixels, whatever their shape,",
        }[self.fit]
        scored = "whole" if self.is_whole else f"on a central {image_size}-pixel crop"
        return f"resized bilinearly to {resized} and scored {scored}"


CROP, WHOLE = Framing("crop", 224 / 256), Framing("pad")
FRAMINGS = {"crop": CROP, "whole": WHOLE}  # by the values of the config's `framing`
