"""The maps that are drawn beside the weights of a multi-task fit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from matplotlib.axes import Axes

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.models.protocol import ChoiceModel
from irl_agents.models.routes import RouteNetwork
from irl_agents.plots.bars import truncate_label
from irl_agents.plots.base_model import get_layout, project_to_base_model
from irl_agents.plots.maps import draw_map
from irl_agents.plots.networks import draw_flows
from irl_agents.plots.panel import Panel
from irl_agents.results.population import Population
from irl_agents.results.routes import TrafficAssignment
from irl_agents.solvers.undiscounted import UnboundedError
from irl_envs.mdp import as_mdp

MAX_TASK_MAPS = 4


def iterate_task_maps(
    tasks: ChoiceModel, panel: Panel, demos: Demonstrations | None
) -> Iterator[tuple[str, Callable[[Axes], None]]]:
    """Yield the title and the drawing function of each map.

    A route network gives one map of its link flows. Otherwise, each of the first ``MAX_TASK_MAPS`` tasks
    gives a map if it has a layout.
    """
    if isinstance(tasks, RouteNetwork):
        if tasks.links.coordinates is not None and panel.weights is not None:
            try:
                flows = TrafficAssignment(tasks).assign_trips(Population(panel.weights[None]))[0]
            except UnboundedError:  # only likelihood-based learners ensure finite soft values
                return
            yield "Predicted link flows", partial(draw_flows, links=tasks.links, flows=flows)
        return
    policies = tasks.split(panel.policy)
    rewards = {} if panel.reward is None else tasks.split(panel.reward)
    demos_by_task = {}
    if demos is not None:
        demos_by_task = {name: subset for name, subset, _ in tasks.split_demonstrations(tasks.encode(demos))}
    for name in tasks.task_names[:MAX_TASK_MAPS]:
        task_panel = Panel(f"Task {truncate_label(name)}", policies[name], rewards.get(name), panel.weights)
        task_model = tasks.get_environment(name)
        task_demos = demos_by_task.get(name)
        if task_demos is not None:
            task_demos = replace(task_demos, state_labels=tasks.get_mdp(name).state_names)
        task_model, (task_panel,), task_demos = project_to_base_model(task_model, [task_panel], task_demos)
        layout = get_layout(task_model)
        if layout is not None:
            mdp = as_mdp(task_model)
            draw_task = partial(draw_map, mdp=mdp, layout=layout, panel=task_panel, demos=task_demos)
            yield task_panel.title, draw_task
