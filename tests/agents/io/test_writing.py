import csv

import pandas as pd
import pytest

from irl_agents.io.writing import check_writable, replace_atomically, write_csv


def test_replace_atomically_keeps_old_file_and_removes_temporary_on_interrupt(tmp_path):
    path = tmp_path / "result"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as file:
        file.write(b"half")
        file.flush()
        assert path.read_bytes() == b"old"
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_write_csv_compresses_according_to_suffix(tmp_path, suffix):
    write_csv(pd.DataFrame({"x": [1]}), tmp_path / f"out.csv.{suffix}")
    assert pd.read_csv(tmp_path / f"out.csv.{suffix}")["x"].tolist() == [1]


def test_replace_atomically_preserves_symlinks_and_permissions(tmp_path):
    path = tmp_path / "result"
    link = tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with replace_atomically(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), path.read_bytes(), path.stat().st_mode & 0o777) == (True, b"new", 0o600)


@pytest.mark.parametrize(
    ("name", "message"), [("absent/x.csv", "absent does not exist"), (".", "a directory")]
)
def test_write_csv_reports_unwritable_path(tmp_path, name, message):
    with pytest.raises(OSError, match=f"Cannot write .*{message}"):
        write_csv(pd.DataFrame({"x": [1]}), tmp_path / name)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_write_csv_escapes_spreadsheet_formulas(tmp_path, dtype):
    labels = pd.Series(["=1+1", "+a", "@a", "-a", "'=a", "-3", "it's", None], dtype=dtype)
    write_csv(pd.DataFrame({"=title": labels, "weight": -1.5}), tmp_path / "out.csv")
    texts, weights = zip(*csv.reader((tmp_path / "out.csv").read_text().splitlines()), strict=True)
    assert texts == ("'=title", "'=1+1", "'+a", "'@a", "'-a", "''=a", "-3", "it's", "")
    assert set(weights[1:]) == {"-1.5"}


def test_output_path_expands_home_but_not_an_unknown_user(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    for path in ("~/out.csv", "~draft.csv"):
        check_writable(path)
        write_csv(pd.DataFrame({"x": [1]}), path)
    assert set(tmp_path.rglob("*.csv")) == {home / "out.csv", tmp_path / "~draft.csv"}
