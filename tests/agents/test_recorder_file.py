"""``RecordingFile`` appends episodes without losing or corrupting existing data."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from irl_agents import Demonstrations
from irl_agents.recorder.recording_file import RecordingFile
from irl_envs.worlds.two_goals import TwoGoals

MDP = TwoGoals(size=8).mdp
HEADER = "episode,step,state,action,performer,labelled\n"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Needs POSIX locks and signals.")


@pytest.fixture
def csv_path(tmp_path):
    return tmp_path / "recorded.csv"


def create_episode(performer="Ada"):
    return Demonstrations.from_arrays([[0, 1]], [[3]], performers=performer, labelled=False)


@pytest.mark.parametrize("original", ["", "\n", HEADER, HEADER.strip()])
def test_add_episode_fills_file_without_episodes(csv_path, original):
    csv_path.write_text(original)
    RecordingFile(csv_path, MDP).add_episode(create_episode())
    assert csv_path.read_text() == HEADER + "0,0,0,3,Ada,False\n0,1,1,,Ada,False\n"


def test_add_episode_preserves_bytes_of_file_with_all_columns(csv_path):
    original = (
        '\ufeffWeek 2\r\nState;Labeled;note;Step;Episode;Action;Performer\r\n5; yes;"a; b";0;7;east;Zoë'
    )
    csv_path.write_bytes(original.encode())
    RecordingFile(csv_path, MDP).add_episode(create_episode())
    assert csv_path.read_bytes() == (original + "\r\n0;False;;0;8;3;Ada\r\n1;False;;1;8;;Ada\r\n").encode()
    assert len(Demonstrations.read_csv(csv_path)) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_add_episode_adds_missing_columns_and_labels_existing_episodes_as_expert(csv_path, encoding):
    original = 'Café survey\n\nepisode;step;state;note\ntrip;0;5;"two\nlines"\n\ntrip;1;6\n'
    csv_path.write_text(original, encoding=encoding)
    RecordingFile(csv_path, MDP, encoding=encoding).add_episode(create_episode("李"))
    assert csv_path.read_text(encoding="utf-8-sig") == (
        "Café survey\n\nepisode;step;state;note;action;performer;labelled\n"
        'trip;0;5;"two\nlines";;;True\n;;;;;;\ntrip;1;6;;;;True\n1;0;0;;3;李;False\n1;1;1;;;李;False\n'
    )
    demos = Demonstrations.read_csv(csv_path)
    assert dict(zip(demos.names, demos.labelled, strict=True)) == {"trip": True, "1": False}


@pytest.mark.parametrize("name", ["=1+1", 'O"Neil, Jo', ""])
def test_performer_names_round_trip_with_formulas_escaped(csv_path, name):
    RecordingFile(csv_path, MDP).add_episode(create_episode(name))
    assert Demonstrations.read_csv(csv_path).performers.tolist() == [name]
    assert ",=" not in csv_path.read_text()


def test_add_episode_preserves_byte_order_mark_before_symbol(csv_path):
    original = f"#,{HEADER}1,0,0,5,,Zoë,True\n".encode("utf-8-sig")
    csv_path.write_bytes(original)
    RecordingFile(csv_path, MDP).add_episode(create_episode())
    assert csv_path.read_bytes().startswith(original)


@pytest.mark.filterwarnings("ignore:.*was assumed")
def test_assumed_encoding_is_not_converted(csv_path):
    csv_path.write_text(HEADER + "0,0,5,,Иван,True\n", encoding="cp1251")
    RecordingFile(csv_path, MDP).add_episode(create_episode())
    with pytest.raises(ValueError, match=r"'Яна' cannot be encoded .* Specify its encoding"):
        RecordingFile(csv_path, MDP, performer="Яна")
    RecordingFile(csv_path, MDP, encoding="cp1251").add_episode(create_episode("Яна"))
    assert Demonstrations.read_csv(csv_path).performers.tolist() == ["Иван", "Ada", "Яна"]


def test_file_with_timestamps_or_compression_is_rejected(csv_path):
    csv_path.write_text(HEADER + "0,2026-05-04,5,,,True\n")
    with pytest.raises(ValueError, match=r"step column of .* has times"):
        RecordingFile(csv_path, MDP)
    create_episode().to_csv(csv_path.with_suffix(".gz"))
    with pytest.raises(ValueError, match="plain CSV files only"):
        RecordingFile(csv_path.with_suffix(".gz"), MDP)


@posix_only
def test_concurrent_recorders_lose_no_episodes(csv_path):
    def add_five_episodes(performer):
        recording_file = RecordingFile(csv_path, MDP)
        for _ in range(5):
            recording_file.add_episode(create_episode(performer))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add_five_episodes, "abc"))
    assert "".join(sorted(Demonstrations.read_csv(csv_path).performers)) == "aaaaabbbbbccccc"
    assert list(csv_path.parent.iterdir()) == [csv_path]


@posix_only
def test_kill_during_write_loses_no_finished_episode(csv_path):
    # The kernel kills the child process with SIGXFSZ when a write exceeds RLIMIT_FSIZE.
    child_code = """
import pathlib, resource, signal, sys
from irl_agents import Demonstrations
from irl_agents.recorder.recording_file import RecordingFile
from irl_envs.worlds.two_goals import TwoGoals
file = RecordingFile(sys.argv[1], TwoGoals(size=8).mdp)
episode = Demonstrations.from_arrays([[0, 1]], [[3]])
file.add_episode(episode)
file.add_episode(episode)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (file.path.stat().st_size + 5,) * 2)
file.add_episode(episode)
"""
    process = subprocess.run([sys.executable, "-c", child_code, csv_path], timeout=60)
    assert process.returncode == -signal.SIGXFSZ
    assert Demonstrations.read_csv(csv_path).lengths.tolist() == [2, 2]
    RecordingFile(csv_path, MDP).add_episode(create_episode())
    assert len(Demonstrations.read_csv(csv_path)) == 3
