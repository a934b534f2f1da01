"""``watch``, which selects the episodes to show and sends them to a window or a GIF."""

import math
from os import PathLike

import gymnasium as gym

from irl_agents.data import collecting
from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.rollout import rollout
from irl_agents.data.validation import encode_demonstrations
from irl_agents.io.writing import check_writable
from irl_agents.playback.arguments import get_drawable_environment, is_estimated, validate_rate
from irl_agents.playback.frames import FrameSequence
from irl_agents.playback.gif import write_gif
from irl_agents.results.fit import Fit
from irl_agents.results.mixture import MultiRewardFit
from irl_agents.solvers.planning import solve
from irl_envs import checks
from irl_envs.drawing.overlay import Overlay
from irl_envs.env import get_step_limit
from irl_envs.layout import compute_color_limit, compute_robust_range, compute_state_rewards
from irl_envs.mdp import TabularMDP

DEFAULT_RATE = 5  # steps per second, for an environment without render_fps
DEFAULT_WINDOW_EPISODES = 3
DEFAULT_GIF_EPISODES = 1
DEFAULT_STEPS = 200  # for an environment without a step limit


def watch(
    env: gym.Env,
    fit: Fit | None = None,
    *,
    demos: Demonstrations | None = None,
    gif: str | PathLike[str] | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    rate: float | None = None,
    seed: int = 0,
) -> None:
    """Animate recorded episodes, a learned policy or the optimal policy, in a window or as a GIF.

    The reward of ``fit``, if it has one, is overlaid on the environment. If it has several, each step shows
    the most probable one. The displayed return is the undiscounted sum of the true reward.

    Args:
        env: An environment that can be rendered. One that is not tabular is converted with
            ``from_gymnasium``.
        fit: The fit whose reward is shown, and whose policy is simulated unless ``demos`` is given. Without
            either argument, the optimal policy of the true reward is simulated.
        demos: Episodes to replay.
        gif: A file to write instead of opening a window. No display is needed then.
        episodes: The number of episodes to show. The default is all of ``demos``, or else three in a window
            and one in a GIF.
        steps: The maximum number of steps to show per episode. Simulated episodes default to the
            environment's step limit, or 200 if it has none.
        rate: Steps per second. The default is the environment's ``render_fps``.
        seed: The seed of the simulated episodes.

    Raises:
        TypeError: If ``fit`` is not a ``Fit``.
        ValueError: If ``env`` cannot be rendered, ``fit`` or ``demos`` does not match it, or ``episodes``,
            ``steps`` or ``rate`` is not positive.
        OSError: If ``gif`` cannot be written.

    Example:
        >>> import gymnasium as gym
        >>> import irl_agents as irl
        >>> irl.watch(gym.make("TwoGoals-v0", size=8), gif="optimal.gif", steps=3)
    """
    if fit is not None and not isinstance(fit, Fit):
        raise TypeError(f"fit must be a Fit, not {type(fit).__name__}; pass recorded episodes as demos=.")
    tabular_env = get_drawable_environment(env, fit.model if fit else None)
    rate = validate_rate(rate) or tabular_env.metadata.get("render_fps", DEFAULT_RATE)
    for name, count in (("episodes", episodes), ("steps", steps)):
        if count is not None:
            checks.validate_integer(name, count)
    if gif is not None:
        check_writable(gif)
    if fit is not None:
        fit.validate_model(tabular_env)

    real_episodes = []
    if demos is not None:
        title = "Replay"
        demos = encode_demonstrations(tabular_env.mdp, demos)[:episodes]
        demos = demos if steps is None else demos.where(demos.steps <= steps)
    else:
        title = "Learned policy" if fit else "Optimal policy"
        policy = fit.policy if fit else solve(tabular_env, tabular_env.true_reward).policy
        episodes = episodes or (DEFAULT_WINDOW_EPISODES if gif is None else DEFAULT_GIF_EPISODES)
        steps = steps or get_step_limit(env) or tabular_env.step_limit or DEFAULT_STEPS
        if is_estimated(tabular_env):
            real_episodes = list(collecting.iterate_episodes(tabular_env, policy, episodes, seed, steps))
            demos = collecting.as_demonstrations(tabular_env.mdp, real_episodes)
        elif isinstance(fit, MultiRewardFit):
            simulated = fit.simulate(tabular_env, episodes=episodes, steps=steps, seed=seed)
            demos = encode_demonstrations(tabular_env.mdp, simulated)
        else:
            demos = rollout(tabular_env, policy, episodes=episodes, steps=steps, seed=seed)
    overlays = []
    posteriors = None
    if isinstance(fit, MultiRewardFit):
        overlays = [
            _create_overlay(tabular_env.mdp, component, f"Reward {index}")
            for index, component in enumerate(fit.components)
        ]
        posteriors = fit.beliefs(tabular_env, demos)
    elif fit and fit.reward is not None:
        overlays = [_create_overlay(tabular_env.mdp, fit, "Learned reward")]
    frames = FrameSequence(tabular_env, demos, title, overlays, real_episodes, posteriors)
    if gif is not None:
        write_gif(frames, gif, rate)
    else:
        from irl_agents.playback.player import play_frames

        play_frames(frames, rate)


def _create_overlay(mdp: TabularMDP, fit: Fit, name: str) -> Overlay:
    values, reduction_label = compute_state_rewards(mdp, fit.reward, fit.weights) or (fit.reward, "")
    color_limit = compute_color_limit(mdp, values) if values.ndim == 1 else math.inf
    if mdp.samples is not None and (robust_range := compute_robust_range(values)):
        color_limit = min(color_limit, max(map(abs, robust_range)))
    return Overlay(values, f"{name} {reduction_label}".strip(), color_limit)
