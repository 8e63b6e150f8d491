"""The manual's own commands and links."""

import re
import shlex
from pathlib import Path

import pytest

import cvrunner
from tests.studies import TINY, invoke

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), ROOT / "results/README.md", *ROOT.glob("results/*/README.md")]


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text())


@pytest.mark.usefixtures("real_data", "blank_figures")  # where there is real data, weights can be downloaded too
def test_the_tutorial_leads_to_its_sentence(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for language, text in blocks("tutorial.md"):
        if language == "bash":
            for line in text.splitlines():
                result = invoke(*shlex.split(line)[1:])
                assert result.exit_code == 0, result.output
        elif language == "yaml":
            Path("tutorial/study.yaml").write_text(text)
        else:
            exec(text, {})
    assert re.fullmatch(r"In cross-validation on 80 patients, .* the verdict was better.\n", capsys.readouterr().out)
    assert "synthetic" in Path("tutorial/run/report/report.html").read_text()
    for path in re.findall(r"`(tutorial/\S+)`", (ROOT / "docs/tutorial.md").read_text()):
        assert Path(path).exists(), path


def test_the_manuals_rule_runs(cohort, tmp_path):
    names = {}
    exec(next(text for language, text in blocks("arms.md") if language == "python"), names)
    run = cvrunner.fixed_split(cohort, tmp_path, **TINY | {"frozen": True, "methods": [names["Quantile"]()]})
    assert run.patients["method"].unique().tolist() == ["mean", "quantile"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_leads_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert heading in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], target
