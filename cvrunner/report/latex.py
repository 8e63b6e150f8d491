"""Renders a table as a LaTeX tabular."""

from cvrunner.report.tables.table import Cell, Table
from cvrunner.report.wording import CODE

LONGEST_LINE = 45  # characters
ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a line break, a bare bracket or star would be read as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "−": "$-$",
        "×": r"$\times$",
        "∞": r"$\infty$",
        "≥": r"$\geq$",
        "\n": " ",
        "\r": " ",
    }
)


def escape(text: str) -> str:
    return CODE.sub(r"\\texttt{\1}", text.translate(ESCAPES).replace("--", "-{}-"))


def _column_types(table: Table) -> str:
    """Columns of sentences wrap, and share the part of the page that they may take."""
    columns = range(min(table.text_columns, len(table.columns)))
    wraps = [any(len(row[column].text) > LONGEST_LINE for _, row in table.rows) for column in columns]
    share = (0.7 if len(table.columns) == 2 else 0.55 if any(wraps[1:]) else 0.35) / max(sum(wraps), 1)
    types = "".join(rf"p{{{share:.2f}\linewidth}}" if each else "l" for each in wraps)
    return types + "r" * (len(table.columns) - table.text_columns)


def tabular(table: Table) -> str:
    notes = table.notes

    def cell(content: Cell) -> str:
        text = escape(content.text) + (f"$^{{{notes[content.note]}}}$" if content.note else "")
        if not content.interval:
            return text
        # The estimate stands on the row's own line, and its interval below.
        return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}\\{{\scriptsize {escape(content.interval)}}}\end{{tabular}}"

    def across(text: str) -> str:
        return rf"\multicolumn{{{len(table.columns)}}}{{l}}{{{text}}} \\"

    lines = [
        f"% {escape(table.title)}. {escape(table.caption)}",
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{_column_types(table)}}}",
        r"\toprule",
        " & ".join(map(escape, table.columns)) + r" \\",
    ]
    for section, rows in table.sections:
        lines += [r"\midrule", *([across(rf"\textit{{{escape(section)}}}")] if section else [])]
        lines += [" & ".join(map(cell, cells)) + r" \\" for cells in rows]
    lines += [r"\bottomrule", *(across(f"$^{{{mark}}}$ {escape(note)}") for note, mark in notes.items())]
    return "\n".join([*lines, r"\end{tabular}", ""])
