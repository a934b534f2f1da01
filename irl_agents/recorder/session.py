"""``record``, which runs the recorder's window and event loop."""

import getpass
import math
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from os import PathLike

import gymnasium as gym

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.playback.arguments import get_drawable_environment, validate_rate
from irl_agents.recorder.pacing import REPEATS_PER_SECOND, ClockPacer, KeyPacer
from irl_agents.recorder.recorder import Recorder
from irl_agents.recorder.recording_file import RecordingFile
from irl_envs import checks
from irl_envs.drawing.window import FRAMES_PER_SECOND, Window, is_close_event, pygame
from irl_envs.env import get_step_limit
from irl_envs.keys import assign_keys

MAX_FRAME_SECONDS = 0.1  # a stall must not count as time for which a key was held


def record(
    env: gym.Env,
    path: str | PathLike[str],
    *,
    performer: str | None = None,
    labelled: bool = True,
    episodes: int | None = None,
    step_by_step: bool = False,
    rate: float | None = None,
    keys: Mapping[str, str] | None = None,
    seed: int | None = None,
    encoding: str | None = None,
) -> Demonstrations:
    """Record keyboard demonstrations in a window, and append each finished episode to a CSV file.

    Closing the window or pressing Ctrl-C saves the episode in progress.

    Args:
        env: An environment that can be rendered. One that is not tabular is converted with
            ``from_gymnasium``.
        path: The CSV file, which is created if it does not exist.
        performer: The demonstrator's name, which is stored with each episode. The default is the login name.
        labelled: Whether episodes are labeled as expert demonstrations. The L key toggles this.
        episodes: The number of saved episodes after which the window closes. By default there is no limit.
        step_by_step: Whether a real-time environment, such as the highway, waits for a key at each step.
        rate: Steps per second in a real-time environment (its ``clock_rate`` by default), or else while a
            key is held (15 by default).
        keys: Custom keys by action name, such as ``{"pickup": "e"}``.
        seed: The seed from which the episodes' seeds are derived. By default they are not reproducible.
        encoding: The encoding of an existing file that is not in a Unicode encoding.

    Returns:
        The episodes that this call added to the file.

    Raises:
        ValueError: If ``env`` cannot be rendered, an argument is invalid, or ``path`` contains anything
            other than demonstrations of ``env`` in CSV format.
        OSError: If ``path`` cannot be written. If the final save fails, the message names a temporary file
            that contains the episode.

    Example:
        >>> import gymnasium as gym
        >>> import irl_agents as irl
        >>> demos = irl.record(gym.make("TwoGoals-v0"), "demos.csv", episodes=3)  # doctest: +SKIP
    """
    tabular_env = get_drawable_environment(env)
    max_episodes = math.inf if episodes is None else checks.validate_integer("episodes", episodes)
    rate = validate_rate(rate)
    action_names = tabular_env.mdp.action_names
    pacer: KeyPacer
    if tabular_env.idle_action is not None and not step_by_step:
        idle_name = checks.validate_choice("idle_action", tabular_env.idle_action, action_names)
        pacer = ClockPacer(rate or tabular_env.clock_rate, action_names.index(idle_name))
    else:
        pacer = KeyPacer(rate or REPEATS_PER_SECOND)
    performer = _get_login_name() if performer is None else " ".join(performer.split())
    recorder = Recorder(
        tabular_env,
        RecordingFile(path, tabular_env.mdp, performer=performer, encoding=encoding),
        pacer,
        action_keys=assign_keys(action_names, keys or {}, tabular_env.keys),
        step_limit=get_step_limit(env) or tabular_env.step_limit,
        performer=performer,
        labelled=labelled,
        seed=None if seed is None else checks.validate_integer("seed", seed, minimum=0),
    )
    with (
        _defer_signals() as interrupted,
        closing(Window("irl record", recorder.render_frame().size)) as window,
        closing(recorder),
    ):
        _run_event_loop(recorder, window, interrupted, max_episodes)
    return recorder.saved


def _run_event_loop(
    recorder: Recorder, window: Window, interrupted: threading.Event, max_episodes: float
) -> None:
    while len(recorder.saved) < max_episodes:
        window.show_image(recorder.render_frame())
        seconds = min(window.wait_for_frame(FRAMES_PER_SECOND), MAX_FRAME_SECONDS)
        for event in pygame.event.get():
            if is_close_event(event) or len(recorder.saved) == max_episodes:
                return
            recorder.handle_event(event)
        if interrupted.is_set():
            return
        recorder.advance_time(seconds)


@contextmanager
def _defer_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGINT, SIGTERM and SIGHUP set, so that these signals cannot interrupt a save."""
    interrupted = threading.Event()
    names = ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    signal_numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    previous_handlers = {
        number: signal.signal(number, lambda *_: interrupted.set()) for number in signal_numbers
    }
    try:
        yield interrupted
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _get_login_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # an account without a name, as in some containers
        return ""
