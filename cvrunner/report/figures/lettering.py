"""Users' names as a figure can draw them: short, and never as the boxes of a missing glyph."""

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
from cvrunner.report.names import Names
from cvrunner.report.results import Results

FONT = "DejaVu Sans"  # comes with matplotlib


@cache
def family_for(character: str) -> str | None:
    """A font of this machine that has it. `Last Resort` has every character, as a box."""
    fonts = [font for font in fontManager.ttflist if font.style == "normal" and font.weight in range(300, 501)]
    fonts = [font for font in fonts if not font.name.startswith(("Last Resort", "."))]
    fonts.sort(key=lambda font: (font.name != FONT, abs(int(font.weight) - 400), font.name))
    return next((font.name for font in fonts if get_font(font.fname).get_char_index(ord(character))), None)


@dataclass
class Lettering:
    """Of one figure. A name that no font can draw becomes a number, which the caption explains."""

    names: Names = field(default_factory=Names)
    class_noun: str = "class"
    families: dict[str, None] = field(default_factory=dict)
    stand_ins: dict[str, str] = field(default_factory=dict)

    def text(self, text: object, most: int = 28) -> str:
        """One line; the start and the end, where names tend to differ."""
        whole = printable(" ".join(unicodedata.normalize("NFC", str(text)).split()))
        line = whole.replace("_patch4_window7_224", "")  # the study's Swin
        # The characters of Chinese, Japanese and Korean are twice as wide as others.
        most = max(most // 2, 4) if any(unicodedata.east_asian_width(each) in "WF" for each in line) else most
        line = line if len(line) <= most else f"{line[: most // 2]}…{line[1 - most // 2 :]}"
        families = [family_for(character) for character in line]
        if None in families:
            return self.stand_ins.setdefault(whole, f"[{len(self.stand_ins) + 1}]")
        self.families |= dict.fromkeys(filter(None, families))
        return line

    def name(self, name: str, most: int = 28) -> str:
        """Of an arm, a method, a class or a column, as the config's `labels` print it."""
        return self.text(self.names.of(name), most)

    def label(self, name: str, most: int = 28) -> str:
        """Of a class, where a bare number would not read as one."""
        shown = self.name(name, most)
        return f"{self.class_noun} {shown}" if shown.isdigit() else shown

    def series(self, series: ModelId, separator: str = " / ", most: int = 28) -> str:
        parts = self.names.series(series, "\0").split("\0")
        return separator.join(self.text(part, most if len(parts) > 1 else 3 * most // 2) for part in parts)

    def model(self, series: ModelId, separator: str = " / ", most: int = 28) -> str:
        """As `series`, but an arm's name alone stands for its plain mean."""
        if self.names.model(series) == self.names.of(series[0]):
            return self.name(series[0], 3 * most // 2)
        return self.series(series, separator, most)

    def class_titles(self, names: Sequence[str], sizes: Sequence[int]) -> list[str]:
        """For a panel each, in the room that so many panels leave."""
        most = 24 if len(names) <= 3 else 19 if len(names) <= 16 else 12
        shown = [self.label(name, most) for name in names]
        separator = ", " if max(map(len, shown)) <= most - 8 else "\n"
        return [f"{name}{separator}n = {size:,}" for name, size in zip(shown, sizes, strict=True)]

    def set_fonts(self, figure: Figure) -> None:
        if others := [family for family in self.families if family != FONT]:
            for text in figure.findobj(Text):
                text.set_fontfamily([FONT, *others])

    @property
    def key(self) -> str:
        if not self.stand_ins:
            return ""
        listed = "; ".join(f"{stand_in} is {text}" for text, stand_in in self.stand_ins.items())
        return f" No installed font can draw some names: {listed}. Install one that can, or rename them under `labels`."


def lettered(draw: Callable[[Results, Lettering], Drawing | str]) -> Callable[[Results], Drawing | str]:
    """Gives a figure its own lettering, and afterwards the fonts and the key that this came to need."""

    @wraps(draw)
    def drawn(results: Results) -> Drawing | str:
        words = Lettering(results.names, "grade" if results.target.kind == "ordinal" else "class")
        drawing = draw(results, words)
        if isinstance(drawing, str):
            return drawing
        words.set_fonts(drawing.figure)
        return Drawing(drawing.figure, drawing.caption + words.key)

    return drawn
