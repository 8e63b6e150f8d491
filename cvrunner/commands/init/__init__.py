"""`cvrunner init` writes a commented config: a general one, or one that fits the user's table."""

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from cvrunner.cohort.sheets import FileOptions
from cvrunner.commands.init.columns import read_table
from cvrunner.commands.init.inputs import input_entries
from cvrunner.commands.init.lines import Entry
from cvrunner.commands.init.outcome import outcome_entries
from cvrunner.config.loading import PRESETS, SCHEMA, load_config
from cvrunner.config.nouns import describe_cohort
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import truncated_lines
from cvrunner.plan.benchmark import target_configs
from cvrunner.plan.study import configured_cohort

MAX_LINES_OF_A_FAULT = 6
MAX_SHOWN = 10  # of a list, in the terminal
HEADING = """\
# Written from the table. Check each GUESS, and settle each TO DO. Relative paths start at the working directory.
# Check it:  cvrunner cv --config {file} --dry-run
# Run it:    cvrunner cv --config {file}
"""
QUESTION = """
# To compare models, list them as `arms`, and name your question before you see results:
# primary_comparisons:
#   - {method: ARM/METHOD, reference: ARM/METHOD}
"""


@dataclass(frozen=True)
class InitOptions:
    """These hold the user's table, and what they have said of it."""

    data: Path | None = None
    label_column: str | None = None
    features: Path | None = None
    file_options: FileOptions = field(default_factory=FileOptions)


def init(file: Path, options: InitOptions) -> list[str]:
    """Writes the config, and returns the lines that describe it. It never replaces a file."""
    name = shlex.quote(str(file))
    if not options.data:
        if options != InitOptions():
            raise InputError("These flags describe a table. Name it with --data.")
        _write(file, (PRESETS / "starter.yaml").read_text().replace("cvrunner.yaml", name))
        return [f"Wrote {file}. Say in it where your images are."]

    blocks = _blocks(options.data, options)
    text = "\n".join("".join(f"{entry.line}\n" for entry in block) for block in blocks if block)
    _write(file, f"{HEADING.format(file=name)}\n{text}{QUESTION}")
    marked = [entry for block in blocks for entry in block if entry.mark]
    lines = [f"Wrote {file}. Check these lines of it:", *(f"  {_shortened(entry)}" for entry in marked)]
    if any(entry.is_open for entry in marked):
        return [*lines, f"Settle each TO DO, and then run: cvrunner cv --config {name} --dry-run"]
    return [*lines, *_tried(file), f"Next: cvrunner cv --config {name} --dry-run"]


def _blocks(data: Path, options: InitOptions) -> list[list[Entry]]:
    if data.is_dir():
        raise InputError(
            f"{data} is a folder, and init reads a table. Folders need no config: "
            f"cvrunner cv --config laptop --data {shlex.quote(str(data))}"
        )
    table = read_table(data, options.file_options)
    given = {"data": data, "sheet": options.file_options.sheet, "encoding": options.file_options.encoding}
    files = [Entry(key, value) for key, value in given.items() if value] + [Entry("out", "results/study")]
    outcome = outcome_entries(table, options.label_column)
    return [files, table.id_entries(), outcome, input_entries(table, outcome, options.features), table.site_entries()]


def _shortened(entry: Entry) -> str:
    is_long = isinstance(entry.value, list) and len(entry.value) > MAX_SHOWN
    return replace(entry, value=[*entry.value[:MAX_SHOWN], "…"]).line if is_long else entry.line


def _write(file: Path, text: str) -> None:
    try:
        with file.open("x", encoding="utf-8") as config:
            config.write(f"# yaml-language-server: $schema={SCHEMA.as_uri()}\n{text}")
    except FileExistsError:
        raise InputError(f"{file} exists already. Give another name.") from None


def _tried(file: Path) -> list[str]:
    """Reads the cohort as a study would, and returns its description or what stands in the way."""
    try:
        config = load_config(file)
        first = next(iter(target_configs(config, config.out_path).values())) if config.targets else config
        return describe_cohort(first, configured_cohort(first, config.out_path))
    except InputError as error:
        return truncated_lines(f"It does not fit yet: {error}".splitlines(), MAX_LINES_OF_A_FAULT)
