"""The ``irl envs`` command."""

import inspect
import json
from typing import Annotated

import gymnasium as gym
from typer import Argument

from irl_agents.cli import options
from irl_agents.cli.environments import import_environments


def envs(
    modules: Annotated[
        list[str] | None,
        Argument(
            metavar="[MODULE]...", help="Modules that register custom environments.", show_default=False
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List the registered environments and their options."""
    from irl_agents.cli import display
    from irl_envs.registry import list_candidate_ids

    for module in modules or []:
        import_environments(module)
    rows = list(filter(None, map(_describe_environment, list_candidate_ids())))
    if as_json:
        display.print_json(rows)
    else:
        display.print_environments(rows)


def _describe_environment(env_id: str) -> dict[str, object] | None:
    """Return the description, sizes and default options of an environment, or None if it is not tabular."""
    from irl_envs.env import TabularEnv
    from irl_envs.registry import get_default_options, load_entry_point

    entry_point = load_entry_point(env_id)
    row: dict[str, object] = {"id": env_id, "about": (inspect.getdoc(entry_point) or "").partition("\n")[0]}
    default_options = {"options": json.loads(json.dumps(get_default_options(env_id), default=repr))}
    try:
        env = gym.make(env_id).unwrapped
    except Exception:  # it may have a required option, and one failure must not abort the listing
        return row | default_options if isinstance(entry_point, type) else None
    if not isinstance(env, TabularEnv):
        return None
    mdp = env.mdp
    sizes = {"states": mdp.n_states, "actions": list(mdp.action_names), "features": mdp.n_features}
    return row | {"task": env.task} | sizes | default_options
