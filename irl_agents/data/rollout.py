"""Simulation of episodes in a tabular model."""

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.data.validation import get_encoder
from irl_agents.solvers.policies import Policy, as_probabilities, iterate_members
from irl_envs import checks
from irl_envs.compiled import compile_kernel
from irl_envs.limits import check_limit
from irl_envs.mdp import Model, TabularMDP, as_mdp
from irl_envs.sampling import CategoricalSampler, Seed, draw_index

MAX_BATCH_STEPS = 2**20  # bounds the memory for random numbers and the latency of Ctrl-C


def rollout(
    model: Model,
    policy: Policy,
    *,
    episodes: int,
    steps: int,
    seed: Seed,
    initial: ArrayLike | None = None,
    performer: str = "",
) -> Demonstrations:
    """Simulate episodes of a policy by sampling from the model's transition probabilities.

    Args:
        model: A model or a tabular environment with S states and A actions.
        policy: Actions of shape (S,), action probabilities of shape (S, A), or a ``Mixture``, from which
            one member is drawn per episode.
        episodes: The number of episodes.
        steps: The maximum number of actions per episode.
        seed: Any value that ``numpy.random.default_rng`` accepts, including a generator.
        initial: An initial distribution of shape (S,), or one state index. By default, that of the model.
        performer: The demonstrator name to store with the episodes.

    Returns:
        The episodes. Each has ``steps`` actions and ``steps + 1`` states, or fewer if it terminates.

    Raises:
        ValueError: If ``policy`` or ``initial`` does not match the model, if ``episodes`` or ``steps`` is
            not a positive integer, or if their product exceeds the size limit.

    Example:
        >>> import gymnasium as gym
        >>> import irl_agents as irl
        >>> env = gym.make("irl_envs:Gridworld-v0", size=16)
        >>> irl.rollout(env, irl.uniform_policy(env.unwrapped.mdp), episodes=3, steps=5, seed=0)
        Demonstrations(3 episodes, 15 decisions)
    """
    mdp = as_mdp(model)
    rng = np.random.default_rng(seed)
    episodes = checks.validate_integer("episodes", episodes)
    steps = checks.validate_integer("steps", steps)
    check_limit("The rollout", episodes * steps, "steps")
    initial_states = CategoricalSampler(parse_initial(mdp, initial))(rng, episodes)
    mixing_weights, policies = zip(*iterate_members(mdp, policy), strict=True)
    member_indices = CategoricalSampler(np.array(mixing_weights))(rng, episodes)
    states = np.full((episodes, steps + 1), NO_ACTION)
    actions = np.full((episodes, steps + 1), NO_ACTION)
    for index, member in enumerate(policies):
        member_mask = member_indices == index
        states[member_mask], actions[member_mask] = simulate_episodes(
            mdp, member, initial_states[member_mask], steps, rng
        )
    visited_mask = states >= 0
    offsets = np.concatenate([[0], visited_mask.sum(axis=1).cumsum()])
    flat_states = states[visited_mask]
    demos = Demonstrations.from_flat(
        flat_states,
        actions[visited_mask],
        offsets,
        performers=performer,
        terminated=mdp.terminal[flat_states[offsets[1:] - 1]],
    )
    return get_encoder(mdp).decode(demos)


def simulate_episodes(
    mdp: TabularMDP,
    policy: np.ndarray,
    initial_states: np.ndarray,
    steps: int,
    rng: np.random.Generator,
    first_actions: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the states and actions of a validated policy, each (episodes, steps + 1) and padded with -1."""
    states = np.full((initial_states.size, steps + 1), NO_ACTION)
    actions = np.full((initial_states.size, steps + 1), NO_ACTION)
    states[:, 0] = initial_states
    if first_actions is not None:
        actions[:, 0] = first_actions
    action_probabilities = as_probabilities(policy, mdp.n_actions).ravel()
    batch_size = max(MAX_BATCH_STEPS // steps, 1)
    for batch_start in range(0, initial_states.size, batch_size):
        batch = slice(batch_start, batch_start + batch_size)
        uniforms = rng.random((len(states[batch]), steps, 2))
        _simulate_batch(
            mdp.transitions.indptr,
            mdp.transitions.indices,
            mdp.transitions.data,
            mdp.terminal,
            action_probabilities,
            uniforms,
            states[batch],
            actions[batch],
        )
    return states, actions


def parse_initial(mdp: TabularMDP, initial: ArrayLike | None) -> np.ndarray:
    """Return the distribution (S,) that ``initial`` gives as an array or as one state, or that of ``mdp``."""
    if initial is None:
        return mdp.initial
    if np.ndim(initial):
        return checks.as_distribution("initial", initial, (mdp.n_states,))
    state = checks.validate_integer("initial", initial, minimum=0)
    if state >= mdp.n_states:
        raise ValueError(
            f"The initial state {state} is out of range; the states are 0 to {mdp.n_states - 1}."
        )
    return (np.arange(mdp.n_states) == state).astype(float)


@compile_kernel
def _simulate_batch(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    terminal_mask: np.ndarray,
    policy: np.ndarray,
    uniforms: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
) -> None:
    """Fill ``states`` and ``actions`` in place from the first column of ``states``. Keep preset actions."""
    n_actions = policy.size // terminal_mask.size
    for episode in range(states.shape[0]):
        state = states[episode, 0]
        for step in range(uniforms.shape[1]):
            if terminal_mask[state]:
                break
            first_pair = state * n_actions
            pair = first_pair + actions[episode, step]
            if pair < first_pair:  # no preset action
                pair = draw_index(policy, first_pair, first_pair + n_actions, uniforms[episode, step, 0])
            actions[episode, step] = pair - first_pair
            state = indices[draw_index(data, indptr[pair], indptr[pair + 1], uniforms[episode, step, 1])]
            states[episode, step + 1] = state
