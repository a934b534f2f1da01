"""Transition counts, and re-estimation of a model from reweighted or held-out demonstrations."""

import numpy as np
from scipy import sparse

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.models.tabular import wrap_model
from irl_envs.features import create_averaging_matrix
from irl_envs.mdp import MDPProvider, TabularMDP


def count_transitions(
    mdp: TabularMDP, demos: Demonstrations, row_weights: np.ndarray | None = None
) -> sparse.csr_array:
    """Return the count (S * A, S) of each transition in encoded ``demos``."""
    rows = demos.transition_rows[demos.actions[demos.transition_rows] >= 0]
    weights = np.ones(rows.size) if row_weights is None else row_weights[rows]
    coordinates = demos.states[rows] * mdp.n_actions + demos.actions[rows], demos.states[rows + 1]
    return sparse.csr_array((weights, coordinates), shape=mdp.transitions.shape)


def count_observed_transitions(model: MDPProvider) -> int:
    """Return the number of transitions that ``model`` was estimated from, or 0 if it was given."""
    models = wrap_model(model).get_defining_mdps()
    return int(sum(mdp.samples.sum() for mdp in models if mdp.samples is not None))


def has_sampling_error(mdp: TabularMDP) -> bool:
    """Return whether some estimated row of transition probabilities has several outcomes."""
    sample_counts = mdp.get_sample_counts()
    if sample_counts is None:
        return False
    counts, source_rows = sample_counts
    return bool(counts[source_rows][np.diff(mdp.transitions.indptr) > 1].any())


def sample_transitions(mdp: TabularMDP, rng: np.random.Generator) -> sparse.csr_array:
    """Draw the estimated rows of ``mdp.transitions`` by the Bayesian bootstrap (Rubin 1981).

    In a finite-horizon or memory model, all copies of a row get the same draw.
    """
    transitions = mdp.transitions
    sample_counts = mdp.get_sample_counts()
    if sample_counts is None:
        return transitions
    counts, source_rows = sample_counts
    lengths = np.diff(transitions.indptr)
    rows = np.arange(lengths.size).repeat(lengths)
    keys = source_rows[rows] * lengths.max() + np.arange(rows.size) - transitions.indptr[rows]
    _, first_entries, key_indices = np.unique(keys, return_index=True, return_inverse=True)
    outcome_counts = counts[source_rows[rows]] * transitions.data
    draws = rng.gamma(outcome_counts[first_entries])[key_indices]
    draws = np.where(draws > 0, draws, transitions.data)
    probabilities = draws / np.bincount(rows, draws)[rows]
    return sparse.csr_array((probabilities, transitions.indices, transitions.indptr), shape=transitions.shape)


def is_estimated_from(mdp: TabularMDP, demos: Demonstrations) -> bool:
    """Return whether the transition counts of ``mdp`` include all transitions in encoded ``demos``."""
    if mdp.samples is None or not mdp.samples.any():
        return False
    return bool((_recover_counts(mdp) - count_transitions(mdp, demos)).min() >= 0)


def resample_model(model: MDPProvider, demos: Demonstrations, row_weights: np.ndarray) -> MDPProvider:
    """Re-estimate ``model`` with each row of encoded ``demos`` counted ``row_weights`` times.

    A state-action pair with no remaining observation keeps its transitions.
    """
    if not count_observed_transitions(model):
        return model
    choice_model = wrap_model(model)
    estimates = {
        name: _resample_mdp(choice_model.get_mdp(name), task_demos, row_weights[rows])
        for name, task_demos, rows in choice_model.split_demonstrations(demos)
    }
    return choice_model.map_mdps(lambda name, mdp: estimates.get(name, mdp))


def _resample_mdp(mdp: TabularMDP, demos: Demonstrations, row_weights: np.ndarray) -> TabularMDP:
    if not is_estimated_from(mdp, demos):
        return mdp
    return _estimate_from_counts(
        mdp, _recover_counts(mdp) + count_transitions(mdp, demos, row_weights - 1), mdp.transitions
    )


def estimate_training_model(
    model: MDPProvider, all_demos: Demonstrations, train: Demonstrations
) -> MDPProvider:
    """Re-estimate ``model`` from only the ``train`` subset of ``all_demos``, if it is an estimated model.

    A pair that becomes unobserved follows the model's rule for unseen pairs. It is forbidden, becomes a
    self-loop or, if the full data had no unobserved pairs, gets the pooled transitions of its state's other
    actions. It is therefore indistinguishable from the pairs that were never observed.
    """
    if not count_observed_transitions(model):
        return model
    choice_model = wrap_model(model)
    train_by_task = {name: task_demos for name, task_demos, _ in choice_model.split_demonstrations(train)}
    # The dynamics of a task without training episodes can only be estimated from its held-out ones.
    estimates = {
        name: _estimate_training_mdp(
            choice_model.get_mdp(name), task_demos, train_by_task.get(name, task_demos)
        )
        for name, task_demos, _ in choice_model.split_demonstrations(all_demos)
    }
    return choice_model.map_mdps(lambda name, mdp: estimates.get(name, mdp))


def _estimate_training_mdp(mdp: TabularMDP, all_demos: Demonstrations, train: Demonstrations) -> TabularMDP:
    if not is_estimated_from(mdp, all_demos):
        return mdp
    counts = _recover_counts(mdp) - count_transitions(mdp, all_demos) + count_transitions(mdp, train)
    unobserved_mask = mdp.samples == 0
    states = np.arange(mdp.n_states).repeat(mdp.n_actions)
    averaging_matrix = create_averaging_matrix(mdp.valid_pair_mask.astype(float))
    visited_mask = (averaging_matrix @ counts).sum(axis=1) > 0
    unvisited_selector = sparse.diags_array((~visited_mask).astype(float))
    fallback = _normalize_rows(
        averaging_matrix @ counts + unvisited_selector @ averaging_matrix @ mdp.transitions
    )
    if (unobserved_mask & mdp.valid_pair_mask).any():
        fallback = sparse.diags_array(visited_mask.astype(float)) + unvisited_selector @ fallback
    training_mdp = _estimate_from_counts(mdp, counts, fallback.tocsr()[states])
    if mdp.allowed[~mdp.terminal].all():
        return training_mdp
    pair_counts = counts.sum(axis=1).reshape(mdp.allowed.shape)
    taken_mask = train.count_pairs(mdp.n_states, mdp.n_actions) + pair_counts > 0
    return training_mdp.replace(allowed=np.where(visited_mask[:, None], taken_mask, mdp.allowed))


def _recover_counts(mdp: TabularMDP) -> sparse.csr_array:
    assert mdp.samples is not None
    return (sparse.diags_array(mdp.samples.ravel(), format="csr") @ mdp.transitions).rint()


def _estimate_from_counts(
    mdp: TabularMDP, counts: sparse.csr_array, fallback: sparse.csr_array
) -> TabularMDP:
    """Return ``mdp`` with transitions estimated from ``counts``, or ``fallback`` in empty rows."""
    samples = counts.sum(axis=1)
    transitions = _normalize_rows(counts) + sparse.diags_array((samples == 0).astype(float)) @ fallback
    return mdp.replace(transitions=transitions, samples=samples.reshape(mdp.allowed.shape))


def _normalize_rows(counts: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(1 / counts.sum(axis=1).clip(1), format="csr") @ counts
