import numpy as np
import pandas as pd
import pytest

import irl_agents as irl
from irl_envs import TabularMDP

MODEL = irl.with_clock(TabularMDP(np.ones((1, 2, 1)), discount=0.9), horizon=6)
MONTHS = [f"2020-{month:02}-01" for month in range(1, 9)]


def read_log(*episodes, **columns):
    rows = [(index, step) for index, steps in enumerate(episodes) for step in steps]
    frame = pd.DataFrame(rows, columns=["episode", "step"]).assign(state=0, action=1, **columns)
    return irl.Demonstrations.from_dataframe(frame)


def get_entry_steps(demos):
    return MODEL.encode(demos).states[demos.offsets[:-1]].tolist()


@pytest.mark.parametrize(
    ("episodes", "columns", "expected"),
    [
        ([range(3), range(2, 6)], {}, [0, 2]),
        ([range(1, 4), range(3, 7)], {}, [0, 2]),
        ([range(2010, 2013), range(2010, 2016)], {}, [0, 0]),
        ([range(19, 22), range(21, 23)], {"step_origin": 18}, [1, 3]),
        ([[2001, 2002], [2010, 2011]], {"step_origin": [2000, None, 2010, 2010]}, [1, 0]),
        ([MONTHS[:3], MONTHS[:5]], {}, [0, 0]),
        ([MONTHS[:3], MONTHS[2:5]], {}, [0, 0]),
    ],
)
def test_with_clock_uses_entry_steps_before_and_after_saving(episodes, columns, expected, tmp_path):
    demos = read_log(*episodes, **columns)
    assert get_entry_steps(demos) == expected
    for offset in (0, 1):
        demos.where(demos.steps >= offset).to_csv(tmp_path / "log.csv")
        loaded = irl.Demonstrations.read_csv(tmp_path / "log.csv")
        assert get_entry_steps(loaded) == [step + offset for step in expected]


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ([range(2010, 2013), range(2012, 2015)], "start at different steps"),
        ([MONTHS[:4], MONTHS[2:5]], "start at different steps"),
        ([range(2, 5), range(2, 4)], "may be step 0 or step 2"),
        ([range(4), range(4, 8)], "enters at step 4"),
    ],
)
def test_with_clock_rejects_ambiguous_steps_before_and_after_saving(episodes, message):
    demos = read_log(*episodes)
    for log in (demos, irl.Demonstrations.from_dataframe(demos.to_dataframe())):
        with pytest.raises(ValueError, match=rf"row \d+: .*{message}.*step_origin"):
            MODEL.encode(log)


@pytest.mark.parametrize(
    ("steps", "origin", "message"),
    [
        ([3, 4], 4, "starts before its step_origin"),
        ([3, 4], [1, 2], "more than one value of step_origin"),
        ([3, 4], 0.5, "is not an integer"),
        (MONTHS[:2], 0, "requires integer steps"),
    ],
)
def test_invalid_step_origin_is_rejected(steps, origin, message):
    with pytest.raises(ValueError, match=message):
        read_log(steps, step_origin=origin)
