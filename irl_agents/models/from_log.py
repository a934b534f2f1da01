"""Models whose transition probabilities are estimated from demonstrations."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import encode_demonstrations, require_actions, require_episodes
from irl_agents.io import labels
from irl_agents.io.episodes import NO_ACTION
from irl_agents.io.table import ColumnNames, Source
from irl_agents.io.termination_flags import TERMINATION_ADVICE, classify_done_flags
from irl_agents.models.from_tables import apply_feature_table, model_from_tables, read_features_table
from irl_agents.models.table_names import MAX_GLOBAL_ACTIONS, has_local_actions
from irl_agents.models.table_tasks import has_task_specific_terminals, split_demonstrations_by_task
from irl_agents.models.tasks import build_tasks
from irl_agents.models.transition_estimation import count_transitions
from irl_envs import checks
from irl_envs.limits import check_limit
from irl_envs.mdp import TabularMDP

UNSEEN_RULES = ("refuse", "forbid", "stay")
# The critical value of the test for task-specific dynamics, as a linear function of its degrees of freedom.
TASK_TEST_SLOPE = 3
TASK_TEST_INTERCEPT = 10


def estimate_model(
    demos: Demonstrations,
    *,
    discount: float,
    features: Source | None = None,
    unseen: str = "refuse",
    by_task: bool | None = None,
    columns: ColumnNames | None = None,
    encoding: str | None = None,
) -> Any:
    """Estimate a tabular model from the states, actions and transitions of demonstrations.

    The transition probabilities are the observed frequencies, which are the maximum likelihood estimates.

    Args:
        demos: The episodes. They must have actions.
        discount: The discount factor, from 0 to 1.
        features: A file or DataFrame of features, as for ``model_from_tables``.
        unseen: The assumption for state-action pairs with no observed next state (see ``unseen_pairs``).
            ``"refuse"`` raises an error, since any assumption can change the weights. ``"stay"`` makes them
            self-loops. ``"forbid"`` makes the action unavailable in that state, unless an episode ends with
            it or the state has no other action; those pairs become self-loops.
        by_task: Whether to return ``Tasks``, each with transitions estimated from its own episodes. By
            default this happens if ``features`` has a ``task`` column, or if the tasks in ``demos`` differ
            in their terminal states or, by a likelihood-ratio test, in their transitions.
        columns: The column names in ``features``, such as ``{"state": "zone"}``.
        encoding: The encoding of a ``features`` file that is not Unicode. The default is Windows-1252.

    Returns:
        A ``TabularMDP`` or ``Tasks`` with the labels of ``demos``. Each MDP's ``samples`` (S, A) holds the
        number of observed transitions of each pair.

    Raises:
        ValueError: If ``demos`` is empty, lacks actions or leaves termination ambiguous, if a pair is
            unobserved and ``unseen="refuse"``, or if ``by_task=True`` and an episode has no task.

    Example:
        >>> from irl_agents import Demonstrations, estimate_model
        >>> demos = Demonstrations.from_arrays([["a", "a", "b", "a"]], [["go", "go", "go"]])
        >>> estimate_model(demos, discount=0.9).transitions.toarray().tolist()
        [[0.5, 0.5], [1.0, 0.0]]
    """
    checks.validate_choice("rule for unseen pairs", unseen, UNSEEN_RULES)
    require_episodes(demos)
    feature_table = None if features is None else read_features_table(features, columns, encoding, False)
    demos_by_task = split_demonstrations_by_task(demos)
    if by_task and not demos_by_task:
        raise ValueError("by_task=True needs a task for every episode; add a task column to the log.")
    if by_task is None:
        by_task = len(demos_by_task) > 1 and (
            (feature_table is not None and "task" in feature_table.roles)
            or has_task_specific_terminals(demos)
            or _has_task_specific_transitions(demos)
        )
    model = (
        build_tasks(demos_by_task, lambda name: _estimate_mdp(demos_by_task[name], discount, unseen))
        if by_task
        else _estimate_mdp(demos, discount, unseen)
    )
    return model if feature_table is None else apply_feature_table(model, feature_table)


def _estimate_mdp(demos: Demonstrations, discount: float, unseen: str) -> TabularMDP:
    demos = replace(_resolve_done_flags(demos), tasks=np.full(len(demos), "", object))
    rows = _tabulate_steps(demos)
    unobserved_pairs = _find_unobserved_pairs(demos, rows)
    if _has_local_action_labels(rows) and unseen != "forbid":
        raise ValueError(
            f"unseen={unseen!r} does not apply: the log's action labels differ in each state, so the "
            "actions that were never taken are unknown. Supply the dynamics as a table, or assume that "
            "there are none with unseen='forbid' (--unseen forbid)."
        )
    counts = rows.dropna().value_counts(sort=False)
    observed = (
        (counts / counts.groupby(["state", "action"]).transform("sum")).rename("probability").reset_index()
    )
    if len(unobserved_pairs):
        examples = "; ".join(
            f"state {state}, action {action}" for state, action in unobserved_pairs.head(3).to_numpy()
        )
        message = (
            f"The log never shows the outcome of {len(unobserved_pairs)} state-action pairs, "
            f"such as {examples}."
        )
        if dead_ends := _find_dead_end_states(demos, rows):
            message += (
                f" No episode continues from {labels.format_truncated_list(dead_ends)}: if episodes "
                "terminate there, mark them in a terminated column, since no rule for unseen pairs makes a "
                "state terminal."
            )
        if unseen == "refuse":
            raise ValueError(
                f"{message} {'Otherwise supply' if dead_ends else 'Supply'} the dynamics as a table, or "
                "choose an assumption: unseen='forbid' (--unseen forbid) if those actions are unavailable, "
                "or 'stay' if they leave the state unchanged."
            )
        self_loops = unobserved_pairs
        if unseen == "forbid":
            taken_mask = pd.MultiIndex.from_frame(unobserved_pairs).isin(
                pd.MultiIndex.from_frame(rows[["state", "action"]].dropna())
            )
            self_loops = unobserved_pairs[
                taken_mask | ~unobserved_pairs["state"].isin(rows.dropna(subset="action")["state"])
            ]
        warnings.warn(
            f"{message} {len(self_loops)} are assumed to be self-loops and "
            f"{len(unobserved_pairs) - len(self_loops)} to be unavailable; the result depends on this "
            "assumption.",
            stacklevel=3,
        )
        observed = pd.concat([observed, self_loops.assign(next_state=self_loops["state"], probability=1.0)])
    mdp = model_from_tables(observed, discount=discount, demos=demos).mdp
    transition_counts = count_transitions(mdp, encode_demonstrations(mdp, demos))
    return mdp.replace(samples=transition_counts.sum(axis=1).reshape(mdp.allowed.shape))


def _has_task_specific_transitions(demos: Demonstrations) -> bool:
    """Return whether transitions depend on the task, by a conservative likelihood-ratio (G) test."""
    transitions = _tabulate_steps(demos).assign(task=demos.tasks[demos.episode_indices]).dropna()

    def count_rows(*extra_keys: str) -> np.ndarray:
        return transitions.groupby(["state", "action", *extra_keys])["task"].transform("size").to_numpy()

    ratios = count_rows("task", "next_state") / count_rows("task") * count_rows() / count_rows("next_state")
    statistic = 2 * np.log(ratios).sum()
    free_levels = transitions.groupby(["state", "action"])[["task", "next_state"]].nunique() - 1
    degrees_of_freedom = (free_levels["task"] * free_levels["next_state"]).sum()
    return bool(statistic > TASK_TEST_SLOPE * degrees_of_freedom + TASK_TEST_INTERCEPT)


def _has_local_action_labels(rows: pd.DataFrame) -> bool:
    label_count = rows["action"].nunique()
    return label_count > MAX_GLOBAL_ACTIONS and has_local_actions(
        label_count, rows.groupby("state")["action"].nunique().max()
    )


def unseen_pairs(demos: Demonstrations, *, by_task: bool = False) -> pd.DataFrame:
    """List the state-action pairs whose next state is never observed in demonstrations.

    Args:
        demos: The episodes. They must have actions.
        by_task: Whether to list the pairs of each task separately, if every episode has a task.

    Returns:
        A table with the columns ``state`` and ``action``, preceded by ``task`` if the pairs are listed by
        task. Terminal states are excluded.

    Raises:
        ValueError: If ``demos`` is empty, lacks actions or leaves termination ambiguous.
    """
    if by_task and (demos_by_task := split_demonstrations_by_task(demos)):
        tables = {name: unseen_pairs(task_demos) for name, task_demos in demos_by_task.items()}
        return pd.concat(tables, names=["task"]).reset_index("task").reset_index(drop=True)
    demos = _resolve_done_flags(demos)
    return _find_unobserved_pairs(demos, _tabulate_steps(demos))


def _resolve_done_flags(demos: Demonstrations) -> Demonstrations:
    """Classify each ``done`` flag as termination or truncation, and raise if one is ambiguous."""
    require_episodes(demos)
    terminated, ambiguous_mask = classify_done_flags(demos)
    if ambiguous_mask.any():
        raise ValueError(
            f"{demos.describe_row(demos.last_rows[ambiguous_mask.argmax()])}: the episode is done here, and "
            "the log does not show whether it reached a terminal state or was truncated. "
            f"{TERMINATION_ADVICE}."
        )
    return replace(demos, terminated=terminated, done=ambiguous_mask)


def _find_dead_end_states(demos: Demonstrations, rows: pd.DataFrame) -> tuple[str, ...]:
    """Return the states that occur only at the end of episodes and are not marked as terminal."""
    last_rows = demos.last_rows
    states = rows["state"]
    excluded_states = {
        *states.iloc[demos.transition_rows].unique(),
        *states.iloc[last_rows[demos.terminated]],
    }
    return labels.sort_naturally(set(states.iloc[last_rows]) - excluded_states)


def _find_unobserved_pairs(demos: Demonstrations, rows: pd.DataFrame) -> pd.DataFrame:
    terminal_states = rows["state"].iloc[demos.last_rows[demos.terminated]]
    states = labels.sort_naturally(set(rows["state"].unique()) - set(terminal_states))
    actions = labels.sort_naturally(rows["action"].dropna().unique())
    if _has_local_action_labels(rows):
        # Each state has the actions taken in it. A state with none gets one that is named after the state.
        taken_pairs = rows.dropna(subset="action")[["state", "action"]].drop_duplicates()
        actionless_states = labels.sort_naturally(set(states) - set(taken_pairs["state"]))
        pairs = pd.MultiIndex.from_frame(
            pd.concat([taken_pairs, pd.DataFrame({"state": actionless_states, "action": actionless_states})])
        )
    else:
        check_limit("The log", len(states) * len(actions), "state-action pairs")
        pairs = pd.MultiIndex.from_product([states, actions], names=["state", "action"])
    observed_pairs = pd.MultiIndex.from_frame(rows.dropna()[["state", "action"]])
    return pairs[~pairs.isin(observed_pairs)].to_frame(index=False)


def _tabulate_steps(demos: Demonstrations) -> pd.DataFrame:
    """Return the labels ``state,action,next_state`` of each row of ``demos``, with None if unknown."""
    require_actions(demos, "estimating the dynamics")
    last_rows = demos.last_rows
    incomplete_rows = last_rows[demos.terminated & (demos.actions[last_rows] != NO_ACTION)]
    if incomplete_rows.size:
        raise ValueError(
            f"{demos.describe_row(incomplete_rows[0])}: the episode terminates after this action, in a state "
            "that the log does not name. Name it in a next_state column, or in one more row without an "
            "action. If this row's state is already the final one, leave its action cell empty."
        )
    codes, texts = labels.decode_labels(demos.states, demos.state_labels)
    states = np.array(texts, dtype=object)[codes]
    codes, texts = labels.decode_labels(demos.actions, demos.action_labels)
    next_states = np.roll(states, -1)
    next_states[last_rows] = None
    actions = np.array([text or None for text in texts], dtype=object)[codes]
    return pd.DataFrame({"state": states, "action": actions, "next_state": next_states})
