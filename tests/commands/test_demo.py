"""What a newcomer sees first: the demo's answer, in a terminal and in a notebook."""

import pytest

import cvrunner
from tests.evaluation.tables import predictions_table
from tests.studies import invoke


@pytest.mark.slow
@pytest.mark.usefixtures("blank_figures")
def test_the_demo_answers_its_one_question_without_a_warning(tmp_path):
    result = invoke("demo", "--out", tmp_path)
    assert result.exit_code == 0, result.output
    run = cvrunner.load_run(tmp_path)
    declared = run.comparisons.query("family == 'primary' and metric == 'brier'")
    assert (declared["verdict"].tolist(), run.warnings) == (["better"], [])
    assert result.stdout.endswith("\n".join([*run.summary, f"Report: {run.report}\n"]))
    assert "better.</strong>" in run._repr_html_()


def test_a_notebook_shows_the_first_screen_with_names_as_text():
    comparison = cvrunner.compare(predictions_table(6, 1, 1).replace({"m0": "<b>m0", "m1": "<b>m1"}), "<b>m0")
    page, brier = comparison._repr_html_(), comparison.metrics.query("metric == 'brier'")["estimate"]
    assert any(f"<td>{each:.3f}</td>" in page for each in brier)
    assert ("&lt;b&gt;m0" in page, "<b>" in page) == (True, False)
