"""``from_gymnasium``, which selects an adapter and converts an environment to a ``TabularEnv``."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from irl_envs import checks
from irl_envs.adapters import estimation, exploration, minigrid
from irl_envs.adapters.build_mdp import build_mdp, separate_terminal_states
from irl_envs.adapters.converted import ConvertedEnv
from irl_envs.adapters.descriptions import describe_environment
from irl_envs.adapters.discretization import Discretization
from irl_envs.adapters.matrices import has_matrices, read_matrices
from irl_envs.adapters.sampling import SampledSource
from irl_envs.adapters.source import ExtractedModel, count_actions, get_env_name
from irl_envs.adapters.toy_text import read_table
from irl_envs.env import get_step_limit

# A fit stores these options, and the command line accepts them together with the environment's options.
CONVERSION_OPTIONS = ("arrival_features", "explore", "bins", "samples", "max_states", "world_seed")
DEFAULT_RENDER_FPS = 5


def from_gymnasium(
    env: gym.Env,
    *,
    discount: float,
    arrival_features: bool | None = None,
    explore: bool | exploration.StateDescriber | None = None,
    bins: int | Sequence[int] | None = None,
    samples: int | None = None,
    max_states: int | None = None,
    world_seed: int | None = None,
) -> ConvertedEnv:
    """Convert a Gymnasium environment to a ``TabularEnv`` with the same dynamics and expected reward.

    The model is obtained in one of three ways:

    - It is read if ``env`` has a toy-text table ``P``, or ``transition_matrix`` and ``reward_matrix``.
      ``TransformReward`` and ``ClipReward`` are applied, and other wrappers that change a step are rejected.
    - It is enumerated exactly, by breadth-first search, for deterministic Minigrid or with ``explore``.
    - Otherwise it is estimated from the frequencies of sampled transitions, which ``mdp.samples`` counts.

    Enumeration and estimation honor ``info["action_mask"]``.

    Args:
        env: An environment with a ``Discrete`` action space. It is not modified.
        discount: The discount factor, from 0 to 1.
        arrival_features: By default, the features of a state-action pair are the probabilities of entering
            each state and of each event, so they can express the true reward. An event is an outcome with
            less than the maximum reward for its next state, such as a fall from the cliff. ``True`` omits
            the events, and ``False`` gives one indicator per state.
        explore: Whether to enumerate a deterministic environment by taking every action in every state.
            ``True`` identifies a state by its observation. A function identifies it by the value that it
            returns for the unwrapped environment.
        bins: The number of bins for every real-valued component of an observation, or one number for each.
            The default gives about 2,500 cells in total.
        samples: The number of steps to sample. The default is 200,000, or fewer if 50,000 episodes end
            before that. Passing it forces estimation even if ``env`` publishes its model.
        max_states: The state count above which to raise an error. The default is 20,000 for enumeration
            and 100,000 for estimation.
        world_seed: The seed of the sampling, or of the ``reset`` from which states are enumerated, which
            selects Minigrid's layout. The default is 0.

    Returns:
        A ``TabularEnv``. Its ``true_weights`` is None unless the features express the reward of ``env``.
        ``collect`` and ``real_returns`` use it to run episodes in a copy of ``env``.

    Raises:
        TypeError: If ``env`` is not a Gymnasium environment.
        ValueError: If a space or wrapper is unsupported, an option is invalid or does not apply to ``env``,
            there are more than ``max_states`` states, or enumeration detects randomness.

    Example:
        >>> import gymnasium as gym
        >>> from irl_envs import from_gymnasium
        >>> env = from_gymnasium(gym.make("FrozenLake-v1"), discount=0.99)
        >>> env.mdp.n_states, env.mdp.n_actions
        (16, 4)
    """
    if isinstance(env, str):
        raise TypeError(f"env must be an environment, not the id {env!r}; pass gym.make({env!r}).")
    if not isinstance(env, gym.Env):
        raise TypeError(f"env must be an environment, not {type(env).__name__}.")
    checks.validate_number("discount", discount, maximum=1)
    values = (arrival_features, explore, bins, samples, max_states, world_seed)
    options = {
        name: value for name, value in zip(CONVERSION_OPTIONS, values, strict=True) if value is not None
    }
    description = describe_environment(env)
    seed = checks.validate_integer("world_seed", options.get("world_seed", 0), minimum=0)
    extracted = _extract_model(env, description.axis_names, options, seed)
    if minigrid.is_minigrid(env):
        extracted = minigrid.add_minigrid_metadata(extracted, seed)
    extracted.source.n_native_states = extracted.source.n_native_states or extracted.n_states
    extracted = separate_terminal_states(extracted)
    mdp, true_weights = build_mdp(extracted, description, discount, arrival_features)
    true_reward = extracted.state_reward
    if true_reward is None:
        true_reward = extracted.outcomes.compute_expected_rewards(mdp.n_states, mdp.n_actions)

    converted = ConvertedEnv(mdp, true_reward)
    converted.true_weights = true_weights
    converted.outcomes = extracted.outcomes
    converted.source = extracted.source
    converted.task = description.task or extracted.task
    step_limits = get_step_limit(env), extracted.step_limit or description.step_limit
    converted.step_limit = min(filter(None, step_limits), default=None)
    if mdp.state_names == description.state_names:
        converted.terrain = description.terrain
    if mdp.action_names == tuple(description.action_names or ()):
        converted.keys = description.keys
        converted.idle_action = description.idle_action
        converted.clock_rate = description.clock_rate
    render_fps = env.metadata.get("render_fps") or DEFAULT_RENDER_FPS
    converted.metadata = converted.metadata | {"render_fps": render_fps}
    spec = env.unwrapped.spec
    if spec is not None:
        converted.source_spec = spec.id, spec.kwargs | options
    return converted


def _extract_model(
    env: gym.Env, axis_names: Sequence[str], options: dict[str, Any], seed: int
) -> ExtractedModel:
    """Enumerate, read or estimate the model of ``env``, depending on its interface and on ``options``."""

    def reject_options(method: str, *names: str) -> None:
        for name in names:
            if name in options:
                raise ValueError(
                    f"{name}={options[name]!r} does not apply to {get_env_name(env)}, which is {method}."
                )

    def get_max_states(default: int) -> int:
        return checks.validate_integer("max_states", options.get("max_states", default))

    explore = options.get("explore")
    if explore not in (None, True, False) and not callable(explore):
        raise ValueError(f"explore must be True, False or a function of the environment, not {explore!r}.")
    if explore is None and minigrid.is_minigrid(env):
        explore = not minigrid.has_random_steps(env, seed)
    if explore:
        reject_options("explored exhaustively", "bins", "samples")
        if minigrid.is_minigrid(env) and not callable(explore):
            return minigrid.explore_minigrid(env, seed, get_max_states(exploration.MAX_STATES))
        source = exploration.ExploredSource(env, seed, explore if callable(explore) else None)
        return exploration.explore_environment(source, get_max_states(exploration.MAX_STATES))

    has_table = getattr(env.unwrapped, "P", None) is not None
    if "samples" not in options and (has_table or has_matrices(env)):
        reject_options("read from its published model", "bins", "max_states", "world_seed")
        return read_table(env) if has_table else read_matrices(env)

    count_actions(env)  # an unsupported action space is reported before the observation space
    sampled_source: SampledSource
    if minigrid.is_minigrid(env) and minigrid.has_image_observations(env):
        reject_options("estimated on the agent's position", "bins")
        sampled_source = minigrid.SampledMinigridSource(env)
        axis_names = minigrid.AXIS_NAMES
    else:
        sampled_source = SampledSource(env, Discretization(env.observation_space, options.get("bins")))
    sampled_source.discretization.check_size(get_env_name(env), get_max_states(estimation.MAX_STATES))
    if "bins" not in options:
        sampled_source.discretization.warn_if_coarse(get_env_name(env))
    return estimation.estimate_dynamics(env, sampled_source, options.get("samples"), seed, axis_names)
