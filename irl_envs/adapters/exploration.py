"""Enumeration of the exact model of a deterministic environment, by taking every action in every state."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

import gymnasium as gym
import numpy as np

from irl_envs.adapters.source import ExtractedModel, Source, count_actions, get_env_name, replay_episode
from irl_envs.outcomes import Outcomes

MAX_STATES = 20_000
MAX_DETERMINISM_CHECK_STEPS = 2000

Transition = tuple[int, float, bool]  # next state, reward, terminated
Predecessors = dict[int, tuple[int, int] | None]  # by state, the previous state and action; None for the root
# Maps an unwrapped environment of any class to a value that identifies its state.
StateDescriber = Callable[[Any], object]


class ExploredSource(Source):
    """Assigns indices to the states in the order of their discovery.

    Args:
        env: The original environment.
        seed: The seed of every ``reset``.
        describe_state: Returns a value that identifies the state. By default, the observation is used.
    """

    fixed_seed: int

    def __init__(self, env: gym.Env, seed: int, describe_state: StateDescriber | None = None) -> None:
        super().__init__(env)
        self.fixed_seed = seed
        self._describe_state = describe_state
        self.state_indices: dict[Hashable, int] = {}
        self.predecessors: Predecessors = {}

    def get_state_key(self, env: gym.Env, observation: object) -> Hashable:
        if self._describe_state is None:
            return _make_hashable(observation)
        return _make_hashable(self._describe_state(env.unwrapped))

    def get_state(self, env: gym.Env, observation: object) -> int:
        key = self.get_state_key(env, observation)
        if key not in self.state_indices:
            raise ValueError(
                f"{get_env_name(env)} is in a state that exploration did not find. The model, and any reward "
                f"on its states, covers only the episodes that start with reset(seed={self.fixed_seed})."
            )
        return self.state_indices[key]

    def set_state(self, env: gym.Env, state: int, last_action: int | None) -> None:
        replay_episode(env, self.fixed_seed, _trace_actions(self.predecessors, state))


def explore_environment(source: ExploredSource, max_states: int) -> ExtractedModel:
    """Enumerate all transitions by repeatedly stepping to the nearest state with an untried action.

    Only ``reset`` and ``step`` are used, so there is no need to save or restore the environment's state.
    """
    env = source.create_env()
    n_actions = count_actions(env)
    transitions: list[dict[int, Transition]] = []  # by state and action, for the actions tried so far
    valid_actions: dict[int, list[int]] = {}  # by non-terminal state

    def register_state(observation: object) -> int:
        key = source.get_state_key(env, observation)
        state = source.state_indices.setdefault(key, len(source.state_indices))
        if state == max_states:
            raise ValueError(
                f"{get_env_name(env)} has more than max_states={max_states:,} states. Increase max_states "
                "(--env-arg max_states=N), or set explore to a function that describes the state without "
                "irrelevant variables, such as a step counter."
            )
        if state == len(transitions):
            transitions.append({})
        return state

    def record_valid_actions(state: int, info: dict[str, object]) -> int:
        mask = source.read_action_mask(env, info)
        actions = list(range(n_actions)) if mask is None else np.flatnonzero(mask).tolist()
        if valid_actions.setdefault(state, actions) != actions:
            evidence = f"state {state} had the valid actions {valid_actions[state]} and then {actions}"
            raise _create_nondeterminism_error(env, evidence)
        return state

    def reset_env() -> int:
        observation, info = env.reset(seed=source.fixed_seed)
        if register_state(observation) != 0:
            evidence = f"reset(seed={source.fixed_seed}) gave two different initial states"
            raise _create_nondeterminism_error(env, evidence)
        return record_valid_actions(0, info)

    def take_action(state: int, action: int) -> int:
        observation, reward, terminated, _, info = source.step(env, action)
        next_state = register_state(observation)
        transition = next_state, float(reward), bool(terminated)
        if transitions[state].setdefault(action, transition) != transition:
            results = f"{transitions[state][action]} and then {transition}"
            evidence = f"action {action} gave the (next state, reward, terminated) {results}"
            raise _create_nondeterminism_error(env, evidence)
        return reset_env() if terminated else record_valid_actions(next_state, info)

    state = reset_env()
    while True:
        predecessors, target_state = _search_untried_action(transitions, state, valid_actions)
        if target_state is not None:
            untried_action = valid_actions[target_state][len(transitions[target_state])]
            for action in [*_trace_actions(predecessors, target_state), untried_action]:
                state = take_action(state, action)
        elif state != 0:
            state = reset_env()
        else:
            break
    source.predecessors = predecessors

    # The search above may have repeated too few transitions to detect randomness.
    n_states = len(transitions)
    check_steps = min(n_actions * n_states, MAX_DETERMINISM_CHECK_STEPS)
    for draw in np.random.default_rng(0).integers(n_actions, size=check_steps).tolist():
        state = take_action(state, valid_actions[state][draw % len(valid_actions[state])])

    pairs = [state * n_actions + action for state, tried in enumerate(transitions) for action in tried]
    all_transitions = (transition for tried in transitions for transition in tried.values())
    next_states, rewards, terminated_mask = map(np.array, zip(*all_transitions, strict=True))
    allowed_mask = np.array(
        [[action in tried or not tried for action in range(n_actions)] for tried in transitions]
    )
    return ExtractedModel(
        source=source,
        n_states=n_states,
        n_actions=n_actions,
        outcomes=Outcomes(np.array(pairs), next_states, np.ones(len(pairs)), rewards),
        terminated_mask=terminated_mask,
        initial=np.arange(n_states) == 0,
        allowed_mask=allowed_mask,
    )


def _search_untried_action(
    transitions: list[dict[int, Transition]], start: int, valid_actions: dict[int, list[int]]
) -> tuple[Predecessors, int | None]:
    """Return the breadth-first tree from ``start``, and the nearest state with an untried action, if any."""
    predecessors: Predecessors = {start: None}
    terminal_predecessors: Predecessors = {}
    queue = deque([start])
    while queue:
        state = queue.popleft()
        if len(transitions[state]) < len(valid_actions[state]):
            return predecessors, state
        for action, (next_state, _, terminated) in transitions[state].items():
            if terminated:
                terminal_predecessors[next_state] = state, action
            elif next_state not in predecessors:
                predecessors[next_state] = state, action
                queue.append(next_state)
    return terminal_predecessors | predecessors, None


def _trace_actions(predecessors: Predecessors, state: int) -> list[int]:
    """Return the actions that lead from the root of the search tree to ``state``."""
    actions = []
    while (predecessor := predecessors[state]) is not None:
        state, action = predecessor
        actions.append(action)
    return actions[::-1]


def _make_hashable(value: object) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict):
        return _make_hashable(sorted(value.items()))
    if isinstance(value, set):
        return frozenset(value)
    return tuple(map(_make_hashable, value)) if isinstance(value, list | tuple) else value


def _create_nondeterminism_error(env: gym.Env, evidence: str) -> ValueError:
    return ValueError(
        f"{get_env_name(env)} cannot be explored: {evidence}. If it is stochastic, pass explore=False to "
        "estimate its model. If its state description is incomplete, set explore to a function that "
        "describes the full state."
    )
