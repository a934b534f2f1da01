"""Baseline learners: behavior cloning and a random reward."""

from functools import partial

import numpy as np

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import require_actions, split_labeled
from irl_agents.models.submodel import ReachableSubmodel, collect_source_states
from irl_agents.results.fit import Fit, count_initial_states
from irl_agents.results.model_record import ModelRecord
from irl_agents.solvers.proper_policies import find_improper_states, plan_shortest_paths
from irl_envs import checks
from irl_envs.mdp import Model, as_mdp
from irl_envs.sampling import Seed


def behavior_cloning(model: Model, demos: Demonstrations, *, fallback: str = "commonest") -> Fit:
    """Fit a policy, without a reward, by majority vote over the demonstrated actions.

    A demonstrated state gets its most frequent action. Any other state gets the most frequent action in
    states with equal features or, if there is none, the ``fallback`` action. At discount 1 the policy must
    terminate, so it follows shortest paths back to the demonstrated states and out of any cycle.

    Source: the classification baseline of Klein, Geist, Piot and Pietquin, "Inverse Reinforcement Learning
    through Structured Classification" (NIPS 2012).

    Args:
        model: A model, or an environment that has one.
        demos: The demonstrations, with actions.
        fallback: ``"commonest"`` is the allowed action that is most frequent overall. ``"first"`` is the
            first allowed action, as in the paper.

    Returns:
        The fit. Its ``policy`` has shape (S,), and its ``weights`` and ``reward`` are None.

    Raises:
        ValueError: If the demonstrations contradict the model or lack actions, or ``fallback`` is unknown.

    Example:
        >>> import numpy as np
        >>> import irl_agents as irl
        >>> from irl_envs import TabularMDP
        >>> mdp = TabularMDP(np.eye(2)[[[0, 1], [0, 1]]], discount=0.9)  # action i leads to state i
        >>> demos = irl.Demonstrations.from_arrays([[0, 1, 1, 1]], [[1, 1, 1]])
        >>> fit = irl.behavior_cloning(mdp, demos)
        >>> fit.policy.tolist()
        [1, 1]
    """
    checks.validate_choice("fallback", fallback, ("commonest", "first"))
    mdp = as_mdp(model)
    expert, _ = split_labeled(mdp, demos)
    require_actions(expert, "behavior cloning")
    counts = expert.count_pairs(mdp.n_states, mdp.n_actions)
    features = mdp.feature_map
    demonstrated_mask = counts.sum(axis=1, keepdims=True) > 0
    action_frequencies = np.zeros(mdp.n_actions)
    if fallback == "commonest":
        action_frequencies = counts.sum(axis=0) / (counts.sum() + 1)  # below 1, so they only break ties
    if features.has_state_features:
        ranges = ReachableSubmodel(mdp, collect_source_states(mdp, expert)).mdp.feature_map.ranges
        # A random projection identifies the states that have equal features.
        hashes = features.input_matrix @ (np.random.default_rng(0).random(mdp.n_features) / ranges)
        _, groups = np.unique(hashes, return_inverse=True)
        group_counts = np.column_stack([np.bincount(groups, column) for column in counts.T])[groups]
        counts = np.where(demonstrated_mask, counts, group_counts)
    policy = ((counts + action_frequencies + 1) * mdp.allowed).argmax(axis=1)
    if mdp.discount == 1:
        costs = np.broadcast_to(2 - action_frequencies, counts.shape)
        if fallback == "commonest":
            visited_mask = np.bincount(expert.states, minlength=mdp.n_states) > 0
            target_mask = demonstrated_mask[:, 0] | (visited_mask & mdp.terminal)
            policy = plan_shortest_paths(mdp, target_mask, policy, costs)
        # A demonstrated action is replaced only if no other path terminates.
        deviation_mask = demonstrated_mask & (np.arange(mdp.n_actions) != policy[:, None])
        proper_mask = ~find_improper_states(mdp, policy)
        policy = plan_shortest_paths(mdp, proper_mask, policy, costs + deviation_mask * 1e9)
    record = partial(ModelRecord.from_model, model)
    return Fit(
        learner="behavior_cloning", policy=policy, model=record, initial_counts=count_initial_states(expert)
    )


def random_reward(model: Model, *, seed: Seed = 0) -> Fit:
    """Draw reward weights uniformly from [-1, 1], as a baseline that uses no demonstrations.

    Source: Klein, Geist, Piot and Pietquin, "Inverse Reinforcement Learning through Structured
    Classification" (NIPS 2012).

    Args:
        model: A model, or an environment that has one.
        seed: The seed of the weights.

    Returns:
        The fit, with ``weights`` of shape (K,) and the ``policy`` that is optimal for them.
    """
    weights = np.random.default_rng(seed).uniform(-1, 1, as_mdp(model).n_features)
    return Fit.from_weights("random_reward", model, weights)
