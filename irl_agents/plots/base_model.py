"""Projection of a state-augmented model (``with_clock``, ``with_memory``) to its base model for plotting."""

from collections.abc import Sequence

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.models.tabular import get_choice_model
from irl_agents.plots.panel import Panel
from irl_envs.env import world_of
from irl_envs.layout import MapLayout, create_grid_layout
from irl_envs.mdp import Model, as_mdp


def get_layout(model: Model) -> MapLayout | None:
    """Return the map layout of ``model``, or None if it has none."""
    env = world_of(model)
    return create_grid_layout(as_mdp(model)) if env is None else env.map_layout()


def project_to_base_model(
    model: Model, panels: Sequence[Panel], demos: Demonstrations | None
) -> tuple[Model, Sequence[Panel], Demonstrations | None]:
    """Return the base model, the panels at the first step of an episode, and the decoded demonstrations.

    The arguments are returned unchanged if ``model`` is not augmented or its base model has no layout.
    """
    choice_model = get_choice_model(model)
    base_model = choice_model.get_base_model()
    base_choice_model = get_choice_model(base_model)
    # A model without a layout is drawn as bars, which can show the added features too.
    if base_choice_model.model is choice_model.model or get_layout(base_model) is None:
        return model, panels, demos
    n_states = base_choice_model.n_states
    has_same_features = choice_model.feature_names == base_choice_model.feature_names
    base_panels = [
        Panel(
            f"{panel.title}, at the first step",
            panel.policy[:n_states],
            None if panel.reward is None else panel.reward[:n_states],
            panel.weights if has_same_features else None,
            row_mask=panel.row_mask,
            color=panel.color,
        )
        for panel in panels
    ]
    return base_model, base_panels, None if demos is None else choice_model.decode(choice_model.encode(demos))
