"""Sampling of transitions for model estimation: random actions first, then count-based exploration."""

from collections.abc import Callable
from functools import partial
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from scipy import sparse

from irl_envs import checks
from irl_envs.adapters.discretization import Discretization, Observation, flatten_observation
from irl_envs.adapters.source import Source, count_actions, replay_episode
from irl_envs.wrappers import list_wrappers

MAX_EPISODE_STEPS = 1000
# Each random episode repeats its previous action with one of these probabilities, because independent
# random actions tend to cancel and stay near the initial state.
ACTION_REPEAT_PROBABILITIES = (0.0, 0.9, 0.95, 0.98)
RANDOM_FRACTION = 0.25  # of the budget; the rest is for count-based exploration
PLANNING_ROUNDS = 15
PLANNING_SWEEPS = 100  # with the discount, this sets the horizon of the search for rarely sampled pairs
PLANNING_DISCOUNT = 0.98
EPSILON = 0.3  # the probability of a random action, so that pairs off the planned path are sampled too

# Maps an observation and its action mask, if it has one, to the index of an action.
Actor = Callable[[list[float], np.ndarray | None], int]


class SampledSource(Source):
    """Maps an observation to its cell in ``discretization``. The model appends one terminal state.

    Attributes:
        episode_prefixes: By state, the ``reset`` seed and the actions of an episode that reaches it.
    """

    def __init__(self, env: gym.Env, discretization: Discretization) -> None:
        super().__init__(env)
        self.discretization = discretization
        self.n_native_states = len(discretization)
        self.episode_prefixes: dict[int, tuple[int, np.ndarray]] = {}

    def get_state(self, env: gym.Env, observation: Observation) -> int:
        return self.discretization.find_cell(self.get_point(env, observation))

    def get_point(self, env: gym.Env, observation: Any) -> list[float]:
        """Return the coordinates that determine the cell."""
        return flatten_observation(observation)

    def set_state(self, env: gym.Env, state: int, last_action: int | None) -> None:
        if state in self.episode_prefixes:
            seed, actions = self.episode_prefixes[state]
            replay_episode(env, seed, actions.tolist())


class TransitionLog:
    """Runs episodes in ``env`` and stores them in arrays.

    Any ``TimeLimit`` is extended, to reach the states that only a good policy would reach within the limit.

    Attributes:
        points: Shape (N, axes), every observation.
        steps: Shape (T, 4), each step's row in ``points``, action, terminated flag and reward.
        episodes: Shape (E, 2), each episode's seed and first row in ``points``.
        action_masks: By step index, the valid actions (A,), for the steps that had a mask.
    """

    def __init__(self, source: SampledSource, env: gym.Env, rng: np.random.Generator) -> None:
        for wrapper in list_wrappers(env):
            if isinstance(wrapper, gym.wrappers.TimeLimit):
                wrapper._max_episode_steps = max(wrapper._max_episode_steps, MAX_EPISODE_STEPS)
        self._env = env
        self._source = source
        self._first_seed = int(rng.integers(2**31))
        self.points = np.empty((0, len(source.discretization.shape)))
        self.steps = np.empty((0, 4))
        self.episodes = np.empty((0, 2), int)
        self.action_masks: dict[int, np.ndarray] = {}

    def add_episodes(
        self, create_actor: Callable[[int], Actor], target_steps: float, max_episodes: float, max_steps: int
    ) -> None:
        """Run episodes until the log has ``target_steps`` steps or ``max_episodes`` episodes.

        The last episode may exceed ``target_steps``, but is truncated when the log has ``max_steps``.
        """
        env = self._env
        source = self._source
        n_points = len(self.points)
        n_steps = len(self.steps)
        episode_index = len(self.episodes)
        points: list[list[float]] = []
        steps: list[tuple[int, int, bool, SupportsFloat]] = []
        episodes: list[tuple[int, int]] = []
        while n_steps + len(steps) < target_steps and episode_index < max_episodes:
            choose_action = create_actor(episode_index)
            seed = self._first_seed + episode_index
            episodes.append((seed, n_points + len(points)))
            observation, info = env.reset(seed=seed)
            points.append(source.get_point(env, observation))
            for _ in range(min(MAX_EPISODE_STEPS, max_steps - n_steps - len(steps))):
                mask = source.read_action_mask(env, info)
                if mask is not None:
                    self.action_masks[n_steps + len(steps)] = mask
                action = choose_action(points[-1], mask)
                observation, reward, terminated, truncated, info = source.step(env, action)
                steps.append((n_points + len(points) - 1, action, terminated, reward))
                points.append(source.get_point(env, observation))
                if terminated or truncated:
                    break
            episode_index += 1
        if episodes:
            self.points = np.vstack([self.points, checks.as_finite_array("The observations", points)])
            self.steps = np.vstack([self.steps, np.array(steps, dtype=float)])
            self.episodes = np.vstack([self.episodes, episodes])

    def compute_allowed_mask(self, n_actions: int) -> np.ndarray:
        """Return the mask (cells, A) of the actions that were valid for any observation in each cell.

        A cell from which no step was taken allows every action.
        """
        discretization = self._source.discretization
        if not self.action_masks:
            return np.ones((len(discretization), n_actions), bool)
        step_masks = np.ones((len(self.steps), n_actions), bool)
        step_masks[list(self.action_masks)] = list(self.action_masks.values())
        step_cells = discretization.find_cells(self.points[self.steps[:, 0].astype(int)])
        allowed_mask = np.zeros((len(discretization), n_actions), bool)
        np.logical_or.at(allowed_mask, step_cells, step_masks)
        return allowed_mask | ~allowed_mask.any(axis=1, keepdims=True)


class CountBasedPolicy:
    """Runs value iteration on the empirical model of ``log``, with the reward ``1 / (1 + count(s, a))``."""

    def __init__(self, log: TransitionLog, discretization: Discretization, n_actions: int) -> None:
        n_cells = len(discretization)
        states = discretization.find_cells(log.points)
        rows, actions, terminated = log.steps[:, :3].astype(int).T
        pairs = states[rows] * n_actions + actions
        next_states = np.where(terminated, n_cells, states[rows + 1])
        pair_counts = np.bincount(pairs, minlength=n_cells * n_actions)
        transitions = sparse.csr_array(
            (1 / pair_counts[pairs], (pairs, next_states)), shape=(pair_counts.size, n_cells + 1)
        )
        initial = np.bincount(states[log.episodes[:, 1]], minlength=n_cells) / len(log.episodes)
        counts = pair_counts.reshape(n_cells, n_actions)
        bonus = np.where(log.compute_allowed_mask(n_actions), 1 / (1 + counts), -np.inf)
        values = np.zeros(n_cells)
        for _ in range(PLANNING_SWEEPS):
            terminal_value = (initial * values).sum()  # termination is followed by a reset
            next_values = (transitions @ np.append(values, terminal_value)).reshape(counts.shape)
            discounted_values = PLANNING_DISCOUNT * np.where(counts > 0, next_values, values[:, None])
            values = (bonus + discounted_values).max(axis=1)
        self._discretization = discretization
        self._counts = counts.tolist()
        self._discounted_values = discounted_values.tolist()

    def choose_action(self, point: list[float], mask: np.ndarray | None, forced_action: int | None) -> int:
        """Return ``forced_action``, or the greedy action if that is None, and increment its count."""
        state = self._discretization.find_cell(point)
        counts = self._counts[state]
        action_values = [
            1 / (1 + count) + next_value
            for count, next_value in zip(counts, self._discounted_values[state], strict=True)
        ]
        if mask is not None:
            action_values = np.where(mask, action_values, -np.inf).tolist()
        action = action_values.index(max(action_values)) if forced_action is None else forced_action
        counts[action] += 1
        return action


def sample_transitions(source: SampledSource, max_steps: int, max_episodes: int, seed: int) -> TransitionLog:
    """Sample with a random policy, and then with epsilon-greedy count-based exploration.

    A random policy rarely reaches the states that an expert visits, and imputed transitions there bias
    every learner. So it only provides the initial counts, and the bounds of the unbounded axes.
    """
    env = source.create_env()
    rng = np.random.default_rng(seed)
    n_actions = count_actions(env)
    random_actions = iter(rng.integers(n_actions, size=max_steps).tolist())
    uniform_draws = iter(rng.random(max_steps).tolist())

    def draw_action(mask: np.ndarray | None) -> int:
        return next(random_actions) if mask is None else int(rng.choice(np.flatnonzero(mask)))

    def create_random_actor(episode_index: int) -> Actor:
        repeat_probability = ACTION_REPEAT_PROBABILITIES[episode_index % len(ACTION_REPEAT_PROBABILITIES)]
        action = -1

        def choose_action(_: list[float], mask: np.ndarray | None) -> int:
            nonlocal action
            should_redraw = next(uniform_draws) >= repeat_probability
            if should_redraw or action < 0 or (mask is not None and not mask[action]):
                action = draw_action(mask)
            return action

        return choose_action

    def create_epsilon_greedy_actor(policy: CountBasedPolicy, _: int) -> Actor:
        def choose_action(point: list[float], mask: np.ndarray | None) -> int:
            forced_action = draw_action(mask) if next(uniform_draws) < EPSILON else None
            return policy.choose_action(point, mask, forced_action)

        return choose_action

    log = TransitionLog(source, env, rng)
    log.add_episodes(
        create_random_actor, RANDOM_FRACTION * max_steps, RANDOM_FRACTION * max_episodes, max_steps
    )
    source.discretization.fill_missing_bounds(log.points)
    for fraction in np.linspace(RANDOM_FRACTION, 1, PLANNING_ROUNDS + 1)[1:]:
        policy = CountBasedPolicy(log, source.discretization, n_actions)
        create_actor = partial(create_epsilon_greedy_actor, policy)
        log.add_episodes(create_actor, fraction * max_steps, fraction * max_episodes, max_steps)
    return log
