"""Collection of episodes in the Gymnasium environment that a tabular model was built from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from irl_agents.data.actors import Agent, create_actor_factory
from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.data.validation import get_encoder
from irl_envs import checks
from irl_envs.adapters.source import to_env_action
from irl_envs.adapters.wrappers import create_real_env
from irl_envs.env import get_step_limit
from irl_envs.mdp import Model, TabularMDP, as_mdp

DEFAULT_MAX_STEPS = 1000


class CollectedEpisode(NamedTuple):
    """An episode in the source environment. Its seed and actions suffice to replay it."""

    seed: int
    states: list[int]
    actions: list[int]
    rewards: list[float]


def collect(
    world: Model,
    agent: Agent,
    *,
    episodes: int,
    seed: int,
    steps: int | None = None,
    performer: str = "",
    deterministic: bool | None = None,
) -> Demonstrations:
    """Run an agent in the source environment, and record its episodes in the states of the tabular model.

    Unlike ``rollout``, this steps the Gymnasium environment and does not sample the model's transitions.

    Args:
        world: The result of ``from_gymnasium``, or any other tabular environment.
        agent: A function from an observation of the source environment to an action, an object with the
            ``predict`` method of Stable-Baselines3, a fitted scikit-learn classifier, a ``Fit``, or a policy
            over the states of ``world``.
        episodes: The number of episodes.
        seed: The seed for the environment resets and for sampling actions.
        steps: The maximum number of steps per episode. By default, the environment's step limit, or 1,000
            if it has none.
        performer: The demonstrator name to store with the episodes.
        deterministic: True takes the most probable action, and False samples one. With None, ``predict``
            uses its own default, and a policy is sampled. It has no effect on a function.

    Returns:
        The episodes, each with T actions and T + 1 states.

    Raises:
        ValueError: If ``episodes`` or ``steps`` is not a positive integer, if ``agent`` does not support
            ``deterministic``, or if it returns an action outside the action space.

    Example:
        >>> import gymnasium as gym
        >>> import irl_agents as irl
        >>> from irl_envs import from_gymnasium
        >>> env = from_gymnasium(gym.make("FrozenLake-v1", is_slippery=False), discount=0.9)
        >>> irl.collect(env, lambda observation: 2, episodes=2, steps=3, seed=0)
        Demonstrations(2 episodes, 6 decisions)
    """
    mdp = as_mdp(world)
    collected_episodes = list(iterate_episodes(world, agent, episodes, seed, steps, deterministic))
    return as_demonstrations(mdp, collected_episodes, performer)


def real_returns(
    world: Model,
    agent: Agent,
    *,
    episodes: int,
    seed: int,
    steps: int | None = None,
    deterministic: bool | None = None,
) -> np.ndarray:
    """Run an agent in the source environment, and return the undiscounted return of each episode.

    Args:
        world: The result of ``from_gymnasium``, or any other tabular environment.
        agent: Any agent that ``collect`` accepts.
        episodes: The number of episodes.
        seed: The seed for the environment resets and for sampling actions. With the same seed, all agents
            get the same initial states.
        steps: The maximum number of steps per episode. By default, the environment's step limit, or 1,000
            if it has none.
        deterministic: True takes the most probable action, False samples one, and None uses the agent's
            default, as in ``collect``.

    Returns:
        Shape (episodes,), the sum of the source environment's rewards in each episode.

    Raises:
        ValueError: If ``episodes`` or ``steps`` is not a positive integer, if ``agent`` does not support
            ``deterministic``, or if it returns an action outside the action space.

    Example:
        >>> import gymnasium as gym
        >>> import irl_agents as irl
        >>> from irl_envs import from_gymnasium
        >>> env = from_gymnasium(gym.make("FrozenLake-v1", is_slippery=False), discount=0.9)
        >>> irl.real_returns(env, irl.solve(env, env.true_reward).policy, episodes=2, seed=0).tolist()
        [1.0, 1.0]
    """
    collected_episodes = iterate_episodes(world, agent, episodes, seed, steps, deterministic)
    return np.array([sum(episode.rewards) for episode in collected_episodes])


def iterate_episodes(
    model: Model, agent: Agent, episodes: int, seed: int, steps: int | None, deterministic: bool | None = None
) -> Iterator[CollectedEpisode]:
    """Yield episodes of ``agent`` in the source environment of ``model``. See ``collect``."""
    env = create_real_env(model)
    if steps is None:
        max_steps = get_step_limit(model) or DEFAULT_MAX_STEPS
    else:
        max_steps = checks.validate_integer("steps", steps)
    rng = np.random.default_rng(seed)
    first_action = to_env_action(env, 0)
    episode_seeds = rng.integers(2**63, size=checks.validate_integer("episodes", episodes)).tolist()
    create_actor = create_actor_factory(env, agent, rng, deterministic)
    valid_actions = range(first_action, first_action + env.tabular_env.mdp.n_actions)
    for episode_index, episode_seed in enumerate(episode_seeds):
        actor = create_actor()
        observation = env.reset(seed=episode_seed)[0]
        episode = CollectedEpisode(episode_seed, [env.state], [], [])
        done = env.tabular_env.mdp.terminal[env.state]
        while not done and len(episode.actions) < max_steps:
            raw_action = actor(observation)
            action = np.asarray(raw_action)
            if action.size != 1 or action.item() not in valid_actions:
                raise ValueError(
                    f"In episode {episode_index}, step {len(episode.actions)}, "
                    f"the agent chose {raw_action!r}, which is not in {env.action_space}."
                )
            observation, reward, terminated, truncated, _ = env.step(int(action.item()))
            episode.states.append(env.state)
            episode.actions.append(int(action.item()) - first_action)
            episode.rewards.append(float(reward))
            done = terminated or truncated
        yield episode


def as_demonstrations(
    mdp: TabularMDP, episodes: list[CollectedEpisode], performer: str = ""
) -> Demonstrations:
    """Convert collected episodes to demonstrations with the state and action labels of ``mdp``."""
    states = np.concatenate([episode.states for episode in episodes])
    offsets = np.cumsum([0, *(len(episode.states) for episode in episodes)])
    actions = np.concatenate([[*episode.actions, NO_ACTION] for episode in episodes])
    terminated = mdp.terminal[states[offsets[1:] - 1]]
    demos = Demonstrations.from_flat(states, actions, offsets, performers=performer, terminated=terminated)
    return get_encoder(mdp).decode(demos)
