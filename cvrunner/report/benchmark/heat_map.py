"""Draws the skill of every arm on every target."""

import numpy as np

from cvrunner.evaluation.inference import ALPHA
from cvrunner.report.benchmark import BenchmarkResults
from cvrunner.report.figures.labeller import Labeller
from cvrunner.report.figures.style import ROW, Drawing, label_columns, label_rows, subplots
from cvrunner.report.leaderboard import SKILL
from cvrunner.report.wording import fixed

# With more arms, a cell has no room for its number.
MOST_NUMBERED = 12
UNSHOWN = "#e6e6e6"


def heat_map(results: BenchmarkResults) -> Drawing:
    labeller, arms, targets = Labeller(results.names), results.leaderboard["backbone"].tolist(), list(results.targets)
    skill, q, gap, q_gap = (
        results.skill.pivot(index="target", columns="backbone", values=name).loc[targets, arms].to_numpy()
        for name in ("skill", "q", "difference", "q_difference")
    )
    columns = [labeller.name(arm, 24) for arm in arms]
    figure, ((axes,),) = subplots(1, 1, 0.7 + 0.055 * max(map(len, columns)) + 1.3 * ROW * max(len(targets), 4))
    is_shown, most = (q < ALPHA) & (skill > 0), max(skill.max(), 0.1)
    cells = axes.imshow(np.where(is_shown, skill, np.nan), "Blues", vmin=0, vmax=most, aspect="auto")
    axes.set_facecolor(UNSHOWN)
    for row, column in np.ndindex(skill.shape):
        mark = "▲▼"[int(gap[row, column] < 0)] if q_gap[row, column] < ALPHA else ""
        text = f"{fixed(skill[row, column], 2)} {mark}".strip() if len(arms) <= MOST_NUMBERED else mark
        colour = "white" if is_shown[row, column] and skill[row, column] > 0.6 * most else "black"
        if text:
            axes.text(column, row, text, ha="center", va="center", color=colour, size=min(7, 300 / len(arms)))
    label_rows(axes, [labeller.name(name) for name in targets])
    label_columns(axes, columns, 4.5)
    axes.tick_params(axis="x", length=0, labeltop=True, labelbottom=False, labelsize=min(7.5, 300 / len(arms)))
    axes.spines[:].set_visible(False)
    figure.colorbar(cells, ax=axes, label="Skill", shrink=min(1, 12 / len(targets)), anchor=(0, 1), aspect=12)
    labeller.set_fonts(figure)
    caption = f"{SKILL} A cell is grey unless its skill is shown to be above 0."
    if len(arms) > 1:
        first = results.names.of(results.first.scores.models[0][0])
        caption += f" ▲ and ▼ mark the arms that are shown to be better or worse than {first}, the first of the config."
    caption += " For each kind of mark, false discoveries are held to 5 % over all cells."
    return Drawing(figure, caption + labeller.key)
