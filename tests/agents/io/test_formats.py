import zipfile
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import irl_agents as irl
from irl_envs import TabularMDP

LOG = pd.DataFrame({"episode": 0, "step": range(3), "state": list("abc")})


def get_states(demos):
    return "".join(demos.to_dataframe().state)


def test_parquet_keeps_integer_and_float32_labels(tmp_path):
    pa = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    columns = {"state": np.float32([0.1, 0.7, 0.1]), "action": [2**57 + 1, 2**57 + 3, None]}
    parquet.write_table(pa.table(LOG.to_dict("list") | columns), tmp_path / "log.parquet")
    demos = irl.Demonstrations.read_csv(tmp_path / "log.parquet")
    assert demos.state_labels == ("0.1", "0.7") and demos.actions.tolist() == [2**57 + 1, 2**57 + 3, -1]


@pytest.mark.parametrize("dtype", ["float32", "Float32", "category"])
def test_dataframe_keeps_float32_labels(dtype):
    states = pd.Series([0.1, 0.7, 0.1], dtype="float32").astype(dtype)
    assert irl.Demonstrations.from_dataframe(LOG.assign(state=states)).state_labels == ("0.1", "0.7")


@pytest.mark.parametrize("keys", [["episode"], ["state", "action"]])
def test_partitioned_parquet_keeps_its_keys(keys, tmp_path):
    pytest.importorskip("pyarrow")
    log = LOG.assign(state=["007", "7", "08"], action=["a/b", "go on", None])
    log.to_parquet(tmp_path / "log", partition_cols=keys)
    (tmp_path / "log" / "_SUCCESS").touch()
    assert irl.Demonstrations.read_csv(tmp_path / "log") == irl.Demonstrations.from_dataframe(log)


def test_parquet_parts_are_read_in_natural_order(tmp_path):
    pytest.importorskip("pyarrow")
    for row, number in enumerate([1, 2, 10]):
        LOG.iloc[[row]].to_parquet(tmp_path / f"part.{number}.parquet")
    assert get_states(irl.Demonstrations.read_csv(tmp_path, columns={"step": None})) == "abc"


def test_zip_archive_may_have_directories_and_hidden_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        for name in ("data/", "data/.DS_Store", "__MACOSX/data/._log.csv"):
            archive.writestr(name, b"")
        archive.writestr("data/log.csv", LOG.to_csv())
    assert get_states(irl.Demonstrations.read_csv(tmp_path / "log.zip")) == "abc"
    with zipfile.ZipFile(tmp_path / "log.zip", "a") as archive:
        archive.writestr("other.csv", LOG.to_csv())
    with pytest.raises(ValueError, match=r"expected one file .* found 2.*other\.csv"):
        irl.Demonstrations.read_csv(tmp_path / "log.zip")


@pytest.mark.parametrize("hours", [(2, 20, 49), (2, 3, 20)])
def test_excel_durations_order_the_rows(hours, tmp_path):
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active.append(list(LOG))
    for row in (2, 0, 1):
        workbook.active.append([0, timedelta(hours=hours[row]), "abc"[row]])
    workbook.save(tmp_path / "log.xlsx")
    assert get_states(irl.Demonstrations.read_csv(tmp_path / "log.xlsx")) == "abc"


@pytest.mark.parametrize(
    "steps",
    [
        ["31.12.99", "29.02.00", "13.01.01"],
        ["12/31/68", "01/13/69", "01/13/70"],
        ["12/30/1998", "12/31/99", "01/01/2000"],
        ["31-Dec-99", "1-Jan-00", "2-Jan-00"],
        ["99-12-30 10:00", "99-12-31 09:00", "00-01-01 08:00"],
        ["9:00:00", "23:00:00", "1 day, 1:00:00"],
        ["1:00:00", "23:00:00", "25:00:00"],
    ],
)
def test_short_dates_and_durations_order_the_rows(steps):
    assert get_states(irl.Demonstrations.from_dataframe(LOG.assign(step=steps)[::-1])) == "abc"


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["13/01/10", "13/01/45", "13/01/80"], "centuries are ambiguous"),
        (["24-01-30", "24-01-31", "24-02-01"], "may come first, or the year"),
    ],
)
def test_ambiguous_short_dates_are_rejected(steps, message):
    with pytest.raises(ValueError, match=message):
        irl.Demonstrations.from_dataframe(LOG.assign(step=steps))


def test_paths_expand_the_home_directory(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    irl.Demonstrations.from_dataframe(LOG).to_csv("~/log.csv")
    irl.random_reward(TabularMDP(np.ones((1, 2, 1)), discount=0.9)).save("~/fit.npz")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fit.npz", "log.csv"]
    assert get_states(irl.Demonstrations.read_csv("~/log.csv")) == "abc"
    assert irl.Fit.load("~/fit.npz").weights.shape == (1,)
