"""Checks a figure as it would be printed."""

from itertools import combinations

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text


def drawn_boxes(figure, monkeypatch):
    """The box of each piece of text that reaches the canvas."""
    boxes, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            boxes[text] = text.get_window_extent(renderer).padded(-0.5)

    canvas = FigureCanvasAgg(figure)
    figure.get_layout_engine().execute(figure)
    figure.set_layout_engine("none")
    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", record)
        canvas.draw()
    return boxes


def assert_fits_a_page(figure, monkeypatch):
    boxes = drawn_boxes(figure, monkeypatch)
    assert boxes
    overlaps = [(a, b) for a, b in combinations(boxes, 2) if boxes[a].overlaps(boxes[b])]
    assert not overlaps, overlaps
    clipped = [text for text, box in boxes.items() if figure.bbox.padded(1).count_contains(box.corners()) < 4]
    assert not clipped, clipped
    assert all(axes.has_data() or axes.get_title("left") == "Number at risk" for axes in figure.axes)
    assert figure.get_figwidth() in (3.5, 7)
    assert figure.get_figheight() <= 9.5
