"""Validation of demonstrations against a model, and conversion to the model's indices."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from irl_agents.data.demonstrations import NO_ACTION, Demonstrations
from irl_agents.data.encoding import Encoder, attach_labels
from irl_agents.io import labels
from irl_agents.io.termination_flags import find_early_terminations
from irl_envs.features import create_averaging_matrix
from irl_envs.local_actions import get_action_set
from irl_envs.mdp import MDPProvider, TabularMDP

# The maximum fraction of logged transitions that may have probability 0 in an estimated model.
MAX_UNOBSERVED_FRACTION = 0.5


class TabularEncoder(Encoder):
    """The encoder of a ``TabularMDP`` whose states are those of the user's data."""

    def __init__(self, mdp: TabularMDP) -> None:
        self._mdp = mdp
        self.state_names = mdp.state_names

    @property
    def model(self) -> TabularMDP:
        return self._mdp

    def convert_labels(self, demos: Demonstrations) -> Demonstrations:
        return convert_to_indices(demos, self.state_names, self._mdp.action_names)

    def decode(self, demos: Demonstrations) -> Demonstrations:
        return attach_labels(demos, self.state_names, self._mdp.action_names)

    def _validate_demonstrations(self, demos: Demonstrations) -> Demonstrations:
        mdp = self._mdp
        demos = convert_to_indices(demos, self.state_names, None)
        if _has_verified_action_codes(mdp, demos):
            demos = replace(demos, action_labels=tuple(mdp.action_names))
        return validate_dynamics(mdp, _convert_actions(demos, mdp.action_names))


def get_encoder(model: MDPProvider) -> Encoder:
    """Return the encoder of ``model``, for the layers that cannot import ``get_choice_model``."""
    return model if isinstance(model, Encoder) else TabularEncoder(model.mdp)


def encode_demonstrations(mdp: MDPProvider, demos: Demonstrations) -> Demonstrations:
    """Return ``demos`` in the indices of ``mdp``, validated against it. See ``Encoder.encode``."""
    return get_encoder(mdp).encode(demos)


def validate_dynamics(mdp: TabularMDP, demos: Demonstrations) -> Demonstrations:
    """Validate ``demos``, which are in the indices of ``mdp``, and resolve their termination flags."""
    demos = _resolve_done_flags(mdp, demos)
    states = demos.states
    actions = demos.actions
    transition_rows = demos.transition_rows
    last_rows = demos.last_rows
    action_mask = actions != NO_ACTION
    pairs = states * mdp.n_actions + actions

    def reject_rows(rows: np.ndarray, describe_problem: Callable[[int], str]) -> None:
        if rows.size:
            raise ValueError(f"{demos.describe_row(rows[0])}: {describe_problem(rows[0])}.")

    def describe_state(row: int) -> str:
        return f"state {mdp.state_names[states[row]]}"

    terminal_mask = mdp.terminal[states]
    if terminal_mask.any():
        reject_rows(
            np.union1d(
                np.flatnonzero(terminal_mask & action_mask), transition_rows[terminal_mask[transition_rows]]
            ),
            lambda row: f"the episode continues from {describe_state(row)}, which is terminal",
        )
    # These episodes are flagged as terminated, so their last action must lead to a terminal state.
    flagged_rows = last_rows[demos.terminated & ~terminal_mask[last_rows]]
    reject_rows(
        flagged_rows[~action_mask[flagged_rows]],
        lambda row: (
            f"the episode is marked terminated, but {describe_state(row)} is not terminal in the model"
        ),
    )
    reject_rows(
        np.flatnonzero(action_mask & ~mdp.allowed.ravel()[pairs]),
        lambda row: f"the model does not allow {mdp.describe_pair(pairs[row])}",
    )
    reject_rows(
        flagged_rows[mdp.transitions[pairs[flagged_rows]] @ mdp.terminal == 0],
        lambda row: (
            f"the episode is marked terminated, but {mdp.describe_pair(pairs[row])} "
            "leads to no terminal state in the model"
        ),
    )
    probabilities = _get_transition_probabilities(
        mdp, states[transition_rows], actions[transition_rows], states[transition_rows + 1]
    )
    impossible_rows = transition_rows[probabilities == 0]
    # An estimated model omits rare transitions, so only a large fraction indicates another environment.
    is_estimated = mdp.samples is not None
    if not is_estimated or impossible_rows.size > MAX_UNOBSERVED_FRACTION * transition_rows.size:
        reject_rows(
            impossible_rows,
            lambda row: (
                "the transition from "
                f"{mdp.describe_pair(pairs[row]) if action_mask[row] else describe_state(row)} "
                f"to {describe_state(row + 1)} has probability zero in the model; "
                "the data may come from another environment"
            ),
        )
    if not terminal_mask.any():
        return demos
    return replace(demos, terminated=demos.terminated | terminal_mask[last_rows])


def convert_to_indices(
    demos: Demonstrations, state_names: Sequence[str], action_names: Sequence[str] | None
) -> Demonstrations:
    """Return ``demos`` with its states, and its actions unless ``action_names`` is None, as indices."""
    demos = decode_derived(demos)
    states, state_labels = _map_to_indices(demos, "state", demos.states, demos.state_labels, state_names)
    if states is not demos.states or state_labels is not demos.state_labels:
        demos = replace(demos, states=states, state_labels=state_labels)
    return demos if action_names is None else _convert_actions(demos, action_names)


def encode_derived(
    encoder: Encoder, demos: Demonstrations, convert: Callable[[Demonstrations], Demonstrations]
) -> Demonstrations:
    """Return ``demos`` in the indices of a derived model.

    Args:
        encoder: The derived model. Demonstrations labeled with its ``state_names`` are returned unchanged.
        demos: In the user's states, or encoded by any model.
        convert: Maps demonstrations from the user's states to the model's indices.
    """
    require_episodes(demos)
    if demos.state_labels == encoder.state_names:
        return demos
    texts = demos.state_labels or ()
    names = encoder.state_names
    # A Minari dataset stores the indices of a derived model, with the list of all its state names.
    is_encoded = isinstance(texts, tuple) and len(texts) == len(names) and texts == tuple(names)
    converted = demos if is_encoded else convert(decode_derived(demos))
    return replace(
        converted, state_labels=encoder.state_names, action_labels=None, spaces=None, decoder=encoder
    )


def decode_derived(demos: Demonstrations) -> Demonstrations:
    """Return ``demos`` in the user's states if a derived model encoded them, and otherwise unchanged."""
    require_episodes(demos)
    if demos.decoder is None or demos.state_labels != demos.decoder.state_names:
        return demos
    return demos.decoder.decode(demos)


def split_labeled(
    mdp: MDPProvider, demos: Demonstrations, unlabeled: Demonstrations | None = None
) -> tuple[Demonstrations, Demonstrations]:
    """Return the encoded expert episodes, and the unlabeled ones of ``demos`` followed by ``unlabeled``."""
    demos = encode_demonstrations(mdp, demos)
    all_unlabeled = demos[~demos.labelled]
    if unlabeled is not None and (not isinstance(unlabeled, Demonstrations) or len(unlabeled)):
        unlabeled = encode_demonstrations(mdp, unlabeled)
        all_unlabeled = all_unlabeled + unlabeled if len(all_unlabeled) else unlabeled
    return select_labeled_episodes(demos), all_unlabeled


def append_unlabeled(
    mdp: MDPProvider, demos: Demonstrations, unlabeled: Demonstrations | None
) -> Demonstrations:
    """Return the encoded ``demos`` followed by ``unlabeled``, whose ``labelled`` flags are set to False."""
    demos = encode_demonstrations(mdp, demos)
    if unlabeled is None or (isinstance(unlabeled, Demonstrations) and not len(unlabeled)):
        return demos
    unlabeled = replace(encode_demonstrations(mdp, unlabeled), labelled=np.zeros(len(unlabeled), bool))
    return demos + unlabeled.mark_validated(demos.validated_for)


def select_labeled_episodes(demos: Demonstrations) -> Demonstrations:
    """Return the expert's episodes. Raise if there are none."""
    if not demos.labelled.any():
        raise ValueError(f"{demos.sources[0] or 'The data'} has no expert episode: labelled is never true.")
    return demos if demos.labelled.all() else demos[demos.labelled]


def get_expert_mask(demos: Demonstrations) -> np.ndarray:
    """Return a mask (E,) of the labeled episodes, or of all episodes if none is labeled."""
    return demos.labelled | ~demos.labelled.any()


def group_by_performer(demos: Demonstrations) -> np.ndarray:
    """Return a group index (E,) per demonstrator. Each episode without a demonstrator is its own group."""
    groups: dict[str | int, int] = {}
    return np.array(
        [groups.setdefault(name or index, len(groups)) for index, name in enumerate(demos.performers)]
    )


def get_clusters(demos: Demonstrations) -> tuple[np.ndarray, str]:
    """Return cluster indices (E,) and their unit: "performer" if there are several, or else "episode"."""
    if len(set(filter(None, demos.performers))) > 1:
        return group_by_performer(demos), "performer"
    return np.arange(len(demos)), "episode"


def create_type_error(value: object) -> TypeError:
    """Return the error for a ``value`` that should have been ``Demonstrations``."""
    return TypeError(
        f"Expected Demonstrations, not {type(value).__name__}; "
        "see Demonstrations.read_csv, from_dataframe and from_arrays."
    )


def require_episodes(demos: Demonstrations) -> None:
    """Raise unless ``demos`` is a non-empty ``Demonstrations``."""
    if not isinstance(demos, Demonstrations):
        raise create_type_error(demos)
    if not len(demos):
        raise ValueError("The demonstrations are empty: there is no episode to learn from.")


def require_actions(demos: Demonstrations, required_by: str) -> None:
    """Raise if ``demos`` lacks actions. ``required_by`` names what needs them, for the message."""
    missing_rows = demos.transition_rows[demos.actions[demos.transition_rows] == NO_ACTION]
    if missing_rows.size or not demos.n_decisions:
        raise ValueError(
            f"{demos.describe_row(missing_rows[0] if missing_rows.size else 0)}: there is no action, "
            f"and {required_by} needs actions. If their column has another name, map it as in "
            "columns={'action': 'move'} (--column action=move). "
            "With state features, max-margin, projection and SSIRL learn from states alone."
        )


def _convert_actions(demos: Demonstrations, names: Sequence[str]) -> Demonstrations:
    if demos.action_labels == names:
        return demos
    action_set = get_action_set(names)
    codes, matched_labels = _map_to_indices(
        demos, "action", demos.actions, demos.action_labels, action_set.labels
    )
    actions = action_set.find_actions(demos.states, codes)
    unavailable_mask = (actions < 0) & (codes >= 0)
    if unavailable_mask.any():
        row = int(unavailable_mask.argmax())
        state = demos.state_labels[demos.states[row]] if demos.state_labels else demos.states[row]
        action = action_set.labels[codes[row]]
        raise ValueError(
            f"{demos.describe_row(row)}: the model does not allow state {state}, action {action}."
        )
    action_labels = action_set.get_encoded_labels(matched_labels)
    if actions is demos.actions and action_labels is demos.action_labels:
        return demos
    return replace(demos, actions=actions, action_labels=action_labels)


def _resolve_done_flags(mdp: TabularMDP, demos: Demonstrations) -> Demonstrations:
    """Classify each ``done`` flag as termination or truncation, by the terminal states of ``mdp``."""
    if not demos.done.any():
        return demos
    states = demos.states[demos.last_rows]
    actions = demos.actions[demos.last_rows]
    pairs = states * mdp.n_actions + np.maximum(actions, 0)
    termination_probabilities = mdp.transitions[pairs] @ mdp.terminal
    terminal_action_mask = np.isclose(termination_probabilities, 1) | (
        (termination_probabilities > 0) & find_early_terminations(demos)
    )
    terminated_mask = np.where(actions == NO_ACTION, mdp.terminal[states], terminal_action_mask)
    return replace(
        demos,
        terminated=np.where(demos.done, terminated_mask, demos.terminated),
        done=np.zeros(len(demos), bool),
    )


def _has_verified_action_codes(mdp: TabularMDP, demos: Demonstrations) -> bool:
    """Return whether each action code's transitions are possible under that action index and no other."""
    if (
        demos.action_labels is not None
        or not demos.sources.any()
        or not labels.has_arbitrary_order(mdp.action_names)
    ):
        return False
    used_codes = np.unique(demos.actions[demos.actions != NO_ACTION])
    for code in used_codes:
        rows = demos.transition_rows[demos.actions[demos.transition_rows] == code]
        states = demos.states[rows]
        next_states = demos.states[rows + 1]
        consistent_actions = [
            action
            for action in range(mdp.n_actions)
            if _get_transition_probabilities(mdp, states, np.full(rows.size, action), next_states).all()
        ]
        if consistent_actions != [code]:
            return False
    return used_codes.size > 0


def _map_to_indices(
    demos: Demonstrations, role: str, values: np.ndarray, texts: Sequence[str] | None, names: Sequence[str]
) -> tuple[np.ndarray, Sequence[str] | None]:
    """Return ``values`` as indices into a model's ``names``, and the labels to store with them.

    Args:
        demos: The source of ``values``.
        role: "state" or "action".
        values: Shape (N,), the states or the actions.
        texts: The labels that ``values`` indexes, or None.
        names: The model's state or action names.
    """
    if texts is names or texts == names:
        return values, texts
    if texts is None and demos.spaces and demos.spaces[1 if role == "action" else 0] == len(names):
        return values, tuple(names) if labels.has_ambiguous_integers(names) else None
    if labels.has_arbitrary_order(names) and demos.sources.any():
        codes, distinct = labels.decode_labels(values, texts)
        ambiguous_mask = np.array([labels.parse_integer(text) is not None for text in distinct])[codes]
        # An integer from an array is an index, but one from a table is a label.
        ambiguous_mask &= demos.sources.astype(bool)[demos.episode_indices]
        if ambiguous_mask.any():
            row = int(ambiguous_mask.argmax())
            problem = labels.describe_unmatched_code(role, distinct[codes[row]], names)
            raise ValueError(f"{demos.describe_row(row)}: {problem}.")
    if texts is None and not labels.has_numeric_labels(names):
        indices = values
        unknown_mask = values >= len(names)
        new_texts = None
    else:
        codes, distinct = labels.decode_labels(values, texts)
        indices = labels.match_labels(names, distinct)[codes]
        unknown_mask = (indices < 0) & (values >= 0)
        new_texts = names if isinstance(names, tuple) else None
    if unknown_mask.any():
        row = int(unknown_mask.argmax())
        label = texts[values[row]] if texts else str(values[row])
        if labels.parse_integer(label) is not None and not labels.has_numeric_labels(names):
            problem = f"{role} {label} is out of range; the model's {role}s are 0 to {len(names) - 1}"
        else:
            problem = f"the model has no {role} {label!r}; it has {labels.format_truncated_list(names)}"
        raise ValueError(f"{demos.describe_row(row)}: {problem}.")
    return indices, new_texts


def _get_transition_probabilities(
    mdp: TabularMDP, states: np.ndarray, actions: np.ndarray, next_states: np.ndarray
) -> np.ndarray:
    """Return each transition's probability, summed over the allowed actions where the action is unknown."""
    probabilities = np.zeros(states.size)
    action_mask = actions != NO_ACTION
    if action_mask.any():
        pairs = states[action_mask] * mdp.n_actions + actions[action_mask]
        probabilities[action_mask] = mdp.transitions[pairs, next_states[action_mask]]
    if not action_mask.all():
        summed_transitions = create_averaging_matrix(mdp.allowed.astype(float)) @ mdp.transitions
        probabilities[~action_mask] = summed_transitions[states[~action_mask], next_states[~action_mask]]
    return probabilities
