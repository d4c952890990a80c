import re

import pandas as pd
import pytest
from study.projects import Project, shell_blocks


@pytest.mark.slow
def test_the_tutorials_commands_lead_to_a_comparison_and_a_policy_that_heats(tmp_path):
    output = Project(tmp_path).run("bash", "-euc", "\n".join(shell_blocks("tutorial.md")))

    by_chance = float(re.search(r"random policy +return (\S+)", output)[1])
    comparison = pd.read_csv(tmp_path / "heating/study/report/comparison.csv", index_col="arm")
    assert comparison["seeds"].to_dict() == {"pbt": 2, "defaults": 2}
    assert (comparison["return_mean"] > by_chance / 2).all()

    # 1.6 holds a room at 21 °C when it is 5 °C outside.
    cold, warm = map(float, re.search(r"at 18 °C: (\S+), at 24 °C: (\S+)", output).groups())
    assert cold > 1.6 > warm
