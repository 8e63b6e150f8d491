"""Fits users' names to a figure, so that they are short and never drawn as the boxes of a missing glyph."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, wraps

from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font
from matplotlib.text import Text

from cvrunner.core.model_ids import ModelId
from cvrunner.core.phrases import printable
from cvrunner.report.figures.style import Drawing
from cvrunner.report.results import Results
from cvrunner.report.wording import DisplayNames

FONT = "DejaVu Sans"  # comes with matplotlib


@cache
def family_for(character: str) -> str | None:
    """Returns an installed font that has this character. `Last Resort` is skipped, as it draws only boxes."""
    fonts = [font for font in fontManager.ttflist if font.style == "normal" and font.weight in range(300, 501)]
    fonts = [font for font in fonts if not font.name.startswith(("Last Resort", "."))]
    fonts.sort(key=lambda font: (font.name != FONT, abs(int(font.weight) - 400), font.name))
    return next((font.name for font in fonts if get_font(font.fname).get_char_index(ord(character))), None)


@dataclass
class Labeller:
    """Writes the labels of one figure. A name that no font can draw becomes a number, which the caption explains."""

    names: DisplayNames = field(default_factory=DisplayNames)
    class_noun: str = "class"
    families: dict[str, None] = field(default_factory=dict)
    placeholders: dict[str, str] = field(default_factory=dict)

    def text(self, text: object, limit: int = 28) -> str:
        """Returns one line of at most `limit` characters. It keeps the start and the end, where names differ."""
        whole = printable(" ".join(unicodedata.normalize("NFC", str(text)).split()))
        line = whole.replace("_patch4_window7_224", "")  # the study's Swin
        # The characters of Chinese, Japanese and Korean are twice as wide as others.
        limit = max(limit // 2, 4) if any(unicodedata.east_asian_width(each) in "WF" for each in line) else limit
        line = line if len(line) <= limit else f"{line[: limit // 2]}…{line[1 - limit // 2 :]}"
        families = [family_for(character) for character in line]
        if None in families:
            return self.placeholders.setdefault(whole, f"[{len(self.placeholders) + 1}]")
        self.families |= dict.fromkeys(filter(None, families))
        return line

    def name(self, name: str, limit: int = 28) -> str:
        """Returns the name of an arm, a method, a class or a column, as the config's `labels` print it."""
        return self.text(self.names.of(name), limit)

    def class_name(self, name: str, limit: int = 28) -> str:
        """Returns the name of a class, with a noun before it where a bare number would not read as one."""
        shown = self.name(name, limit)
        return f"{self.class_noun} {shown}" if shown.isdigit() else shown

    def full_name(self, model: ModelId, separator: str = " / ", limit: int = 28) -> str:
        parts = self.names.full_name(model, "\0").split("\0")
        return separator.join(self.text(part, limit if len(parts) > 1 else 3 * limit // 2) for part in parts)

    def model(self, model: ModelId, separator: str = " / ", limit: int = 28) -> str:
        """Returns the `full_name` of a model, except that an arm's name alone stands for its plain mean."""
        if self.names.model(model) == self.names.of(model[0]):
            return self.name(model[0], 3 * limit // 2)
        return self.full_name(model, separator, limit)

    def class_titles(self, names: Sequence[str], sizes: Sequence[int]) -> list[str]:
        """Returns a title for each class's panel, in the room that so many panels leave."""
        limit = 24 if len(names) <= 3 else 19 if len(names) <= 16 else 12
        shown = [self.class_name(name, limit) for name in names]
        separator = ", " if max(map(len, shown)) <= limit - 8 else "\n"
        return [f"{name}{separator}n = {size:,}" for name, size in zip(shown, sizes, strict=True)]

    def set_fonts(self, figure: Figure) -> None:
        if others := [family for family in self.families if family != FONT]:
            for text in figure.findobj(Text):
                text.set_fontfamily([FONT, *others])

    @property
    def key(self) -> str:
        """The caption ends with this sentence, which explains any placeholders."""
        if not self.placeholders:
            return ""
        listed = "; ".join(f"{placeholder} is {text}" for text, placeholder in self.placeholders.items())
        return f" No installed font can draw some names: {listed}. Install one that can, or rename them under `labels`."


def with_labeller(draw: Callable[[Results, Labeller], Drawing | str]) -> Callable[[Results], Drawing | str]:
    """Passes a figure a new labeller, and afterwards sets the fonts and adds the key that it came to need."""

    @wraps(draw)
    def drawn(results: Results) -> Drawing | str:
        labeller = Labeller(results.names, results.target.class_noun)
        drawing = draw(results, labeller)
        if isinstance(drawing, str):
            return drawing
        labeller.set_fonts(drawing.figure)
        return Drawing(drawing.figure, drawing.caption + labeller.key)

    return drawn
