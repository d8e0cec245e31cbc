import pytest

from caffelab import cli
from tests.support.lessons import run_exercises


def test_a_class_gets_blank_exercises_and_solutions_that_pass(tmp_path):
    cli.main(["lessons", str(tmp_path / "week 3")])
    for name, count in (("02_convolution.ipynb", 3), ("03_backward.ipynb", 2)):
        assert [verdict.ok for verdict in run_exercises(tmp_path / "week 3-solutions" / name)] == [True] * count
        assert [verdict.message for verdict in run_exercises(tmp_path / "week 3" / name)] == [
            "There is no answer here yet."
        ] * count
        assert "SOLUTION" not in (tmp_path / "week 3" / name).read_text("utf-8")
    (tmp_path / "week 3/01_tour.ipynb").write_text("my work")
    with pytest.raises(SystemExit, match="exists"):
        cli.main(["lessons", str(tmp_path / "week 3")])
    assert (tmp_path / "week 3/01_tour.ipynb").read_text() == "my work"
