"""Detection of demonstrations with predetermined destinations, which one MDP treats as a choice."""

import warnings

import numpy as np

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.likelihood.terminal_features import count_arrivals
from irl_agents.models.tabular import get_choice_model
from irl_agents.solvers.dynamics import get_dynamics
from irl_envs.checks import SUM_TOLERANCE
from irl_envs.mdp import Model


def count_terminal_states(model: Model, demos: Demonstrations) -> int | None:
    """Return the number of terminal states that encoded ``demos`` reach in one MDP, if it is at least two."""
    termination_data = get_choice_model(model).get_termination_data(demos)
    if termination_data is None:
        return None
    mdp, demos = termination_data
    terminal_count = np.count_nonzero(
        count_arrivals(mdp, demos, np.ones(demos.states.size)) > 1 - SUM_TOLERANCE
    )
    return int(terminal_count) if terminal_count > 1 else None


def warn_of_missing_terminal_features(model: Model, demos: Demonstrations, terminal_count: int) -> None:
    """Warn if transitions are deterministic and only step costs can explain the terminal states."""
    choice_model = get_choice_model(model)
    if get_dynamics(choice_model.mdp).is_shortest_path_problem:
        terminal = choice_model.create_likelihood(demos).find_terminal_features(np.ones(demos.states.size))
        if not terminal.entry_values.any():
            warnings.warn(describe_terminal_states(terminal_count), stacklevel=5)


def describe_terminal_states(terminal_count: int) -> str:
    """Return the advice for episodes that end in ``terminal_count`` different terminal states."""
    return (
        f"The episodes end in {terminal_count:,} different terminal states, and one model treats the "
        "terminal state as a choice. If each episode had its destination from the start, use route_network "
        "(irl train --links) or Tasks: see docs/routes.md and docs/tasks.md."
    )
