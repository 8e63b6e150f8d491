"""Renders report.docx, with the summary, the methods text, and the main tables and figures, ready to edit."""

import io
import re
from itertools import count

import docx
from docx.document import Document
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.shared import Inches, Pt, RGBColor
from docx.text.paragraph import Paragraph

from cvrunner.core.phrases import printable
from cvrunner.report.contents import Contents, FlowStep, RenderedFigure
from cvrunner.report.figures import IMAGE_GALLERIES
from cvrunner.report.tables.table import Cell, Table
from cvrunner.report.wording import CODE

TEXT_INCHES, TALLEST_INCHES = 6.5, 8
TURNED_INCHES = 9  # of the text on a page that lies on its side
TABLE_POINTS = {"Table Text": 9, "Table Text Medium": 8, "Table Text Small": 7}
LAYOUTS = [(style, page) for page in (TEXT_INCHES, TURNED_INCHES) for style in TABLE_POINTS]
CELL_MARGIN_INCHES, BOLD_WIDTH = 0.16, 1.14
NARROW, WIDE = " .,:;'()/-fijlrtI", "mwMW%"
NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def word_file(contents: Contents) -> bytes:
    """Returns the document. It holds no patient's picture, because drafts are passed around."""
    document, summary = _blank_document(), contents.summary
    table_numbers, figure_numbers = count(1), count(1)
    _paragraph(document, summary.title, "Title")
    _paragraph(document, summary.kind, "Subtitle")

    _paragraph(document, "Summary", "Heading 1")
    for text in summary.paragraphs:
        _paragraph(document, text)
    for name in contents.first_tables:
        _table(document, contents.tables[name], "")
    _turn_page(document, TEXT_INCHES)
    if contents.concerns:
        _paragraph(document, "What to be careful of", "Heading 2")
    for concern in contents.concerns:
        _paragraph(document, f"{concern.text} {concern.advice}".strip(), "List Bullet")

    _paragraph(document, "Methods", "Heading 1")
    for heading, text in contents.methods:
        _paragraph(document, heading, "Heading 2")
        _paragraph(document, text)

    _paragraph(document, "Results", "Heading 1")
    for name in contents.first_figures:
        if contents.figures[name].png:
            _figure(document, contents.figures[name], next(figure_numbers))
    for section in contents.main:
        blocks = [(kind, name) for kind, name in section.blocks if name not in IMAGE_GALLERIES]
        for place, (kind, name) in enumerate(blocks):
            # The page turns before a heading, which would otherwise be left alone on the last one.
            _turn_page(document, _layout(contents.tables[name])[1] if kind == "table" else TEXT_INCHES)
            if not place:
                _paragraph(document, section.title, "Heading 2")
            if kind == "flow":
                _flow(document, *contents.flows[name])
            elif kind == "table":
                _table(document, contents.tables[name], f"Table {next(table_numbers)}. ")
            else:
                _figure(document, contents.figures[name], next(figure_numbers))

    for section in (section for section in contents.appendix if section.id == "checklist"):
        _turn_page(document, _layout(contents.tables[section.blocks[0][1]])[1])
        _paragraph(document, section.title, "Heading 1")
        for _, name in section.blocks:
            _table(document, contents.tables[name], "")
    document.save(file := io.BytesIO())
    return file.getvalue()


def _blank_document() -> Document:
    document = docx.Document()
    page = document.sections[0]
    page.left_margin = page.right_margin = Inches(1)
    document.core_properties.author, document.core_properties.comments = "cvrunner", ""
    caption = document.styles["Caption"].font
    caption.bold, caption.color.rgb = False, RGBColor(0, 0, 0)
    for name, points in TABLE_POINTS.items():
        style = document.styles.add_style(name, document.styles["Normal"].type)
        style.base_style, style.font.size, style.font.name = document.styles["Normal"], Pt(points), "Arial"
        style.paragraph_format.space_after = Pt(1)
    return document


def _safe(text: str) -> str:
    return NOT_IN_XML.sub("\ufffd", printable(text))


def _paragraph(document: Document, text: str, style: str | None = None) -> Paragraph:
    _write(paragraph := document.add_paragraph(style=style), text)
    return paragraph


def _write(paragraph: Paragraph, text: str, bold: bool = False) -> None:
    """Adds the text, with what stands between backticks in a typewriter font."""
    for place, part in enumerate(CODE.split(_safe(text))):
        run = paragraph.add_run(part)
        run.bold = bold or None
        if place % 2:
            run.font.name = "Courier New"


def _flow(document: Document, title: str, steps: list[FlowStep]) -> None:
    _paragraph(document, title, "Caption").paragraph_format.keep_with_next = True
    for step in steps:
        _paragraph(document, f"{step.name}: {step.text}.", "List Bullet")
        for line in step.left_out:
            _paragraph(document, f"Left out: {line}.", "List Bullet 2")


def _figure(document: Document, drawn: RenderedFigure, number: int) -> None:
    picture = document.add_picture(io.BytesIO(drawn.png), width=Inches(min(drawn.inches, TEXT_INCHES)))
    if (excess := picture.height / Inches(TALLEST_INCHES)) > 1:
        picture.width, picture.height = (Inches(side.inches / excess) for side in (picture.width, picture.height))
    document.paragraphs[-1].paragraph_format.keep_with_next = True
    _paragraph(document, f"Figure {number}. {drawn.title}. {drawn.caption}", "Caption")


def _table(document: Document, table: Table, number: str) -> None:
    style_name, page, widths = _layout(table)
    _turn_page(document, page)
    _paragraph(document, f"{number}{table.title}", "Caption").paragraph_format.keep_with_next = True
    grid, notes = document.add_table(0, len(table.columns), "Table Grid"), table.notes
    style, grid.autofit = document.styles[style_name], False
    for column, inches in zip(grid.columns, widths, strict=True):
        column.width = Inches(inches)

    def add_row(cells: list[Cell], bold: bool = False) -> None:
        row = grid.add_row()
        row._tr.get_or_add_trPr().append(OxmlElement("w:cantSplit"))  # across two pages
        for column, (box, cell) in enumerate(zip(row.cells, cells, strict=False)):
            paragraph = box.paragraphs[0]
            paragraph.style, paragraph.paragraph_format.keep_with_next = style, bold or None
            if column >= table.text_columns:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
            _write(paragraph, cell.text, bold)
            if cell.note:
                paragraph.add_run(notes[cell.note]).font.superscript = True
            if cell.interval:
                paragraph.add_run(f"\n({cell.interval})")

    add_row(list(map(Cell, table.columns)), bold=True)
    # python-docx has no setting that repeats the heading row on each page.
    grid.rows[0]._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    for section, rows in table.sections:
        if section:
            add_row([Cell(section)], bold=True)
            boxes = grid.rows[-1].cells
            boxes[0].merge(boxes[-1])
        for cells in rows:
            add_row(cells)
    for line in (table.caption, *(f"{mark}: {note}." for note, mark in notes.items()), ""):
        _paragraph(document, line, "Table Text")


def _layout(table: Table) -> tuple[str, float, list[float]]:
    """Returns the largest style and the narrowest page on which no cell needs a third line, and the columns' inches."""
    ems = [_least_width(table, column) for column in range(len(table.columns))]
    for style, page in LAYOUTS:
        widths = [CELL_MARGIN_INCHES + each * TABLE_POINTS[style] / 72 for each in ems]
        if sum(widths) <= page:
            break
    return style, page, [page * each / sum(widths) for each in widths]


def _least_width(table: Table, column: int) -> float:
    """Returns the ems that a column needs. Text may take two lines, and so does a number with its interval."""
    cells = [row[column] for _, row in table.rows]
    numbers = [_ems(line) for cell in cells if cell.interval for line in (f"{cell.text} a", f"({cell.interval})")]
    texts = [_two_lines(cell.text + " a" * bool(cell.note)) for cell in cells if not cell.interval]
    return max(BOLD_WIDTH * _two_lines(table.columns[column]), *numbers, *texts)


def _two_lines(text: str) -> float:
    """Returns the ems of the longer line, where the text is broken at its best space."""
    breaks = (found.start() for found in re.finditer(" ", text))
    return min([_ems(text), *(max(_ems(text[:at]), _ems(text[at + 1 :])) for at in breaks)])


def _ems(text: str) -> float:
    """Estimates the width of text from above, in Arial or in the wider DejaVu Sans that often replaces it."""
    return sum(0.36 if each in NARROW else 0.98 if each in WIDE else 0.75 if each.isupper() else 0.64 for each in text)


def _turn_page(document: Document, text_inches: float) -> None:
    """Begins a page on its side or upright, unless the text has this width already."""
    if (text_inches > TEXT_INCHES) != (document.sections[-1].orientation == WD_ORIENT.LANDSCAPE):
        page = document.add_section()
        page.orientation = WD_ORIENT.LANDSCAPE if text_inches > TEXT_INCHES else WD_ORIENT.PORTRAIT
        page.page_width, page.page_height = page.page_height, page.page_width
