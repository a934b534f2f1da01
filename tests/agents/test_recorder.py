"""``record`` and the ``irl record`` command, with scripted key events."""

import runpy
import signal
import tempfile
from pathlib import Path

import gymnasium as gym
import pytest
from agents.scripted_window import (  # noqa: F401
    create_idle_frames,
    create_key_down,
    create_key_taps,
    create_key_up,
    script_window_fixture,
)

import irl_agents as irl
from irl_agents.cli import main
from irl_envs import TabularEnv, from_gymnasium
from irl_envs.drawing import window
from irl_envs.drawing.window import pygame
from irl_envs.worlds.two_goals import TwoGoals

NORTH, WEST, SOUTH, EAST = range(4)
KEEP, FASTER, SLOWER, LEFT, RIGHT = range(5)


@pytest.fixture
def csv_path(tmp_path):
    return tmp_path / "recorded.csv"


@pytest.fixture
def record_actions(script_window, csv_path):
    """Return a function that records scripted frames, and returns each episode's actions from the file."""

    def record_frames(*frames, env_id="TwoGoals-v0", step_limit=None, **options):
        script_window(*frames)
        irl.record(gym.make(env_id, max_episode_steps=step_limit), csv_path, **{"seed": 0} | options)
        demos = irl.Demonstrations.read_csv(csv_path) if csv_path.exists() else []
        return [demos.episode(index)[1].tolist() for index in range(len(demos))]

    return record_frames


def test_closing_window_saves_episode_as_truncated(script_window, csv_path):
    script_window(create_key_taps("RIGHT UP RIGHT"))
    returned_demos = irl.record(gym.make("TwoGoals-v0"), csv_path, performer="Ada")
    demos = irl.Demonstrations.read_csv(csv_path)
    assert demos == returned_demos
    assert demos.actions.tolist() == [EAST, NORTH, EAST, -1]
    assert (demos.performers[0], demos.labelled[0], demos.terminated[0]) == ("Ada", True, False)
    assert csv_path.read_text().startswith("episode,step,state,action,performer,labelled\n")


def test_babyai_accepts_keys_although_max_steps_is_zero_before_reset(script_window, csv_path):
    env = pytest.importorskip("minigrid.envs.babyai.goto").GoToObj(room_size=4)
    script_window(create_key_taps("UP"))
    converted = from_gymnasium(env, discount=0.9)
    assert converted.step_limit == 16
    assert len(irl.record(converted, csv_path, keys={"forward": "up"}, seed=0)) == 1


def test_arrow_keys_and_wasd_select_same_actions(record_actions):
    assert record_actions(create_key_taps("UP LEFT DOWN RIGHT w a s d"), env_id="Gridworld-v0") == [
        [NORTH, WEST, SOUTH, EAST] * 2
    ]


@pytest.mark.parametrize("letters", ["zqsdl", "цфывд"], ids=["French", "Russian"])
def test_letter_keys_are_matched_by_scancode(record_actions, csv_path, letters):
    events = [
        pygame.Event(event_type, key=ord(letter), scancode=getattr(pygame, f"KSCAN_{us_letter}"), mod=0)
        for letter, us_letter in zip(letters, "WASDL", strict=True)
        for event_type in (pygame.KEYDOWN, pygame.KEYUP)
    ]
    assert record_actions(events, *create_idle_frames(5), env_id="Gridworld-v0") == [
        [NORTH, WEST, SOUTH, EAST]
    ]
    assert not irl.Demonstrations.read_csv(csv_path).labelled.any()


def test_import_error_explains_how_to_install_pygame_ce(monkeypatch):
    monkeypatch.delattr(pygame, "IS_CE")
    with pytest.raises(
        ImportError, match="pip uninstall -y pygame pygame-ce, and then pip install pygame-ce"
    ):
        runpy.run_path(window.__file__)


def test_command_suggested_after_unlabeled_recording_succeeds(script_window, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    script_window(create_key_taps("RIGHT UP"))
    with pytest.raises(SystemExit, match="0"):
        main(["record", "TwoGoals-v0", "--env-arg", "size=8", "--unlabeled", "-o", "recorded.csv"])
    suggested_command = capsys.readouterr().out.partition("Next: irl ")[2].splitlines()[0]
    with pytest.raises(SystemExit, match="0"):
        main(suggested_command.split())
    assert "1 unlabeled" in capsys.readouterr().out


def test_record_writes_no_file_without_actions(record_actions, csv_path):
    assert record_actions(*create_idle_frames(100), create_key_taps("RETURN")) == []
    assert not csv_path.exists()


def test_unbound_and_modified_keys_are_ignored(record_actions):
    modified_presses = [
        create_key_taps("s UP x RETURN", mod)
        for mod in (pygame.KMOD_LCTRL, pygame.KMOD_RALT, pygame.KMOD_LSHIFT)
    ]
    caps_lock_presses = create_key_taps("d", pygame.KMOD_CAPS | pygame.KMOD_NUM)
    assert record_actions(create_key_taps("d q F1 SPACE TAB"), *modified_presses, caps_lock_presses) == [
        [EAST, EAST]
    ]


def test_held_key_repeats_after_delay_until_released(record_actions):
    short_press = [[create_key_down("UP")], [], [create_key_up("UP")]]
    long_press = [[create_key_down("d")], *create_idle_frames(9), [create_key_up("d")]]
    [actions] = record_actions(*short_press, *long_press, *create_idle_frames(5))
    assert actions[0] == NORTH and actions[1:] in ([EAST] * 8, [EAST] * 9)


def test_two_held_keys_do_not_repeat(record_actions):
    assert record_actions([create_key_down("UP"), create_key_down("RIGHT")], *create_idle_frames(10)) == [
        [NORTH, EAST]
    ]


def test_pause_undo_discard_and_finish_keys_edit_episodes(record_actions):
    keys = "UP p DOWN p LEFT BACKSPACE RIGHT RETURN BACKSPACE s s DELETE a RETURN w w x BACKSPACE d ESCAPE d"
    assert record_actions(create_key_taps(keys)) == [[NORTH, EAST], [WEST], [NORTH, NORTH, EAST]]


def test_undo_does_not_change_later_transitions(script_window, tmp_path):
    def record_keys(name, keys):
        script_window(create_key_taps(keys))
        return irl.record(gym.make("TwoGoals-v0"), tmp_path / name, seed=1)

    assert record_keys("plain.csv", "d " * 20) == record_keys("undone.csv", "w BACKSPACE d " * 20)


def test_step_limit_finishes_episode_and_excludes_undone_steps(record_actions):
    assert record_actions(create_key_taps("w w BACKSPACE d d s"), step_limit=3) == [
        [NORTH, EAST, EAST],
        [SOUTH],
    ]


def test_record_returns_after_requested_episodes(record_actions):
    assert record_actions(create_key_taps("w RETURN a RETURN s RETURN"), episodes=2) == [[NORTH], [WEST]]


def test_episodes_differ_across_runs_with_same_seed(record_actions, csv_path):
    for _ in range(2):
        record_actions(create_key_taps("w RETURN w RETURN w"), env_id="Gridworld-v0")
    demos = irl.Demonstrations.read_csv(csv_path)
    assert len(set(demos.states[demos.offsets[:-1]])) == 6


def test_label_key_toggles_expert_label(record_actions, csv_path):
    record_actions(create_key_taps("w RETURN w l RETURN w"), labelled=False)
    assert irl.Demonstrations.read_csv(csv_path).labelled.tolist() == [False, True, True]


def test_highway_clock_starts_at_first_key_press(record_actions):
    frames = [
        *create_idle_frames(5),
        create_key_taps("UP"),
        [],
        create_key_taps("LEFT LEFT"),
        *create_idle_frames(6),
        [create_key_down("d")],
        *create_idle_frames(5),
        [create_key_up("d")],
    ]
    [actions] = record_actions(*frames, *create_idle_frames(3), env_id="Highway-v0", rate=1 / 0.29)
    assert actions == [FASTER, LEFT, LEFT, KEEP, RIGHT, RIGHT, KEEP]


@pytest.mark.parametrize(
    "stop_events", [create_key_taps("p"), [pygame.Event(pygame.WINDOWFOCUSLOST)], create_key_taps("RETURN")]
)
def test_highway_clock_stops_on_pause_focus_loss_or_finish(record_actions, stop_events):
    assert record_actions(
        create_key_taps("s"), stop_events, *create_idle_frames(12), env_id="Highway-v0"
    ) == [[SLOWER]]


def test_step_by_step_disables_highway_clock(record_actions):
    frames = [create_key_taps("w SPACE"), *create_idle_frames(12), create_key_taps("d")]
    assert record_actions(*frames, env_id="Highway-v0", step_by_step=True) == [[FASTER, KEEP, RIGHT]]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_episode_in_progress(record_actions, signal_number):
    handler = signal.getsignal(signal_number)
    assert record_actions(
        create_key_taps("w a"), lambda: signal.raise_signal(signal_number), create_key_taps("s")
    ) == [[NORTH, WEST]]
    assert signal.getsignal(signal_number) is handler


def test_failed_save_can_be_retried(record_actions, csv_path):
    assert record_actions(
        create_key_taps("w"),
        csv_path.mkdir,
        create_key_taps("RETURN"),
        csv_path.rmdir,
        create_key_taps("RETURN a"),
    ) == [[NORTH], [WEST]]


def test_failed_final_save_falls_back_to_temporary_file(record_actions, csv_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(csv_path.parent))
    with pytest.raises(OSError, match="The last episode was saved to"):
        record_actions(create_key_taps("w a"), lambda: csv_path.write_text("a shopping list"))
    [fallback_path] = csv_path.parent.glob("irl-*/recorded.csv")
    assert irl.Demonstrations.read_csv(fallback_path).n_decisions == 2
    assert csv_path.read_text() == "a shopping list"


def test_record_validates_arguments_before_opening_window(script_window, csv_path):
    images = script_window()
    env = TwoGoals()
    with pytest.raises(OSError, match="does not exist"):
        irl.record(env, csv_path / "missing" / "recorded.csv")
    with pytest.raises(ValueError, match="no scene"):
        irl.record(TabularEnv(env.mdp.replace(state_names=None), env.true_reward), csv_path)
    with pytest.raises(ValueError, match="env must be an environment"):
        irl.record(env.mdp, csv_path)
    with pytest.raises(ValueError, match="rate"):
        irl.record(env, csv_path, rate=0)
    for text, message in (
        ("x,y\n1,2\n", "no column"),
        ("episode,step,state\n0,0,0\n0,1,9\n", "another environment"),
    ):
        csv_path.write_text(text)
        with pytest.raises(ValueError, match=message):
            irl.record(env, csv_path)
        assert csv_path.read_text() == text
    assert not images


def test_record_command_saves_episode_and_prints_summary(script_window, csv_path, capsys):
    script_window(create_key_taps("d d"))
    with pytest.raises(SystemExit, match="0"):
        main(["record", "TwoGoals-v0", "-o", str(csv_path), "--env-arg", "size=16", "--unlabeled"])
    assert not irl.Demonstrations.read_csv(csv_path).labelled.any()
    output = capsys.readouterr().out
    assert "Added 1 episode (2 steps)" in output and "irl train TwoGoals-v0 --env-arg size=16" in output


def test_max_margin_and_ssirl_learn_from_three_scripted_episodes(csv_path):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "score_scripted_drives.py"))
    env = TwoGoals()
    script["record_scripted_episodes"](env, csv_path, "AAA", seed=0)
    demos = irl.Demonstrations.read_csv(csv_path)
    assert (env.true_reward[demos.states] > 0).nonzero()[0].tolist() == demos.last_rows.tolist()
    fits = [irl.max_margin(env, demos), irl.ssirl(env, demos)]
    script["record_scripted_episodes"](env, csv_path, "AAABBB", seed=0, labelled=False)
    fits.append(irl.ssirl(env, irl.Demonstrations.read_csv(csv_path)))
    assert min(script["compute_value_fraction"](env, fit.policy) for fit in fits) >= 0.75
