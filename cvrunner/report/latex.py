"""Renders a table as a LaTeX tabular."""

from cvrunner.report.tables.table import Cell, Table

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
    return text.translate(ESCAPES).replace("--", "-{}-")


def tabular(table: Table) -> str:
    notes = table.notes

    def cell(content: Cell) -> str:
        text = escape(content.text) + (f"$^{{{notes[content.note]}}}$" if content.note else "")
        return rf"\shortstack[r]{{{text}\\{{\scriptsize {escape(content.interval)}}}}}" if content.interval else text

    def across(text: str) -> str:
        return rf"\multicolumn{{{len(table.columns)}}}{{l}}{{{text}}} \\"

    lines = [
        f"% {escape(table.title)}. {escape(table.caption)}",
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{('l' * table.text_columns).ljust(len(table.columns), 'r')}}}",
        r"\toprule",
        " & ".join(map(escape, table.columns)) + r" \\",
    ]
    for section, rows in table.sections:
        lines += [r"\midrule", *([across(rf"\textit{{{escape(section)}}}")] if section else [])]
        lines += [" & ".join(map(cell, cells)) + r" \\" for cells in rows]
    lines += [r"\bottomrule", *(across(f"$^{{{mark}}}$ {escape(note)}") for note, mark in notes.items())]
    return "\n".join([*lines, r"\end{tabular}", ""])
