import runpy

import pytest

SOURCE = "from irl_envs.compiled import compile_kernel\n\n@compile_kernel\ndef double(x):\n    return 2 * x\n"


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    """Return a function that loads and calls a kernel as a new process would, and reports a cache hit."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "doubling.py").write_text(SOURCE)

    def load_and_run():
        double = runpy.run_path(str(tmp_path / "doubling.py"), run_name="runpy")["double"]
        assert double(21) == 42
        return bool(double.stats.cache_hits)

    return load_and_run


@pytest.mark.parametrize(
    ("pattern", "corrupt"),
    [
        ("*.nb?", lambda content: b""),
        ("*.nbi", lambda content: content[:-9]),
        ("*.nbc", lambda content: content[:400] + bytes(400) + content[800:]),
    ],
)
def test_corrupt_cache_is_recompiled_once(run_kernel, tmp_path, pattern, corrupt):
    assert not run_kernel()
    for path in tmp_path.rglob(pattern):
        path.write_bytes(corrupt(path.read_bytes()))
    assert [run_kernel(), run_kernel()] == [False, True]


def test_unwritable_cache_is_ignored(run_kernel, tmp_path):
    run_kernel()
    for path in list(tmp_path.rglob("*.nb?")):
        path.unlink()
        path.mkdir()
    assert [run_kernel(), run_kernel()] == [False, False]
