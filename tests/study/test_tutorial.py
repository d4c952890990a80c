import re

import pandas as pd
import pytest
from study.projects import REPOSITORY, Project, code_blocks


def test_the_tutorials_task_is_the_example():
    code = (REPOSITORY / "examples/rendezvous.py").read_text().partition("\nimport ")[2]
    assert code and code in (REPOSITORY / "docs/tutorial.md").read_text()


@pytest.mark.slow
def test_the_tutorials_commands_lead_to_a_comparison_and_a_policy_that_arrives(tmp_path):
    output = Project(tmp_path).run("bash", "-euc", "\n".join(code_blocks("tutorial.md")))

    comparison = pd.read_csv(tmp_path / "docking/study/report/comparison.csv", index_col="arm")
    assert comparison["seeds"].to_dict() == {"sparse": 2, "shaped": 2}
    assert comparison["return_mean"]["sparse"] < 0.1 and comparison["return_mean"]["shaped"] > 0.9

    right, left = map(float, re.search(r"at x = 3: (\S+), at x = -3: (\S+)", output).groups())
    assert right < -0.5 and left > 0.5
