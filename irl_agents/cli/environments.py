"""Create environments from command-line ids and options."""

import importlib
import json
import os
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from irl_envs import checks

if TYPE_CHECKING:
    from irl_agents.results.model_record import ModelRecord
    from irl_envs.env import TabularEnv

_JSON_LITERALS = {"True": "true", "False": "false", "None": "null"}


def parse_pairs(flag: str, pairs: list[str] | None) -> dict[str, str]:
    """Parse the ``NAME=VALUE`` values of the option ``flag``."""
    values = {}
    for pair in pairs or []:
        name, separator, value = pair.partition("=")
        if not separator:
            raise ValueError(f"{flag} takes NAME=VALUE, not {pair!r}.")
        values[name.strip()] = value
    return values


def parse_json_values(flag: str, pairs: list[str] | None) -> dict[str, Any]:
    """Parse ``NAME=VALUE`` pairs. Each value is decoded as JSON if possible, and is otherwise a string."""
    values = {}
    for name, text in parse_pairs(flag, pairs).items():
        try:
            values[name] = json.loads(_JSON_LITERALS.get(text, text))
        except json.JSONDecodeError:
            values[name] = text
    return values


def import_environments(module: str) -> None:
    """Import a module that registers environments, from the working directory if it is not installed."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # the banner would corrupt the output of --json
    importlib.invalidate_caches()
    try:
        importlib.import_module(module.removesuffix(".py"))
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise ValueError(f"There is no module {module!r}, either installed or in {Path.cwd()}.") from None


def resolve_env_id(name: str) -> str:
    """Return the registered id for ``Id`` or ``module:Id``, and import the module if there is one."""
    module, _, env_id = name.rpartition(":")
    if module:
        import_environments(module)
    if env_id in gym.registry:
        return env_id
    versions = [spec for spec in gym.registry.values() if spec.id.rpartition("-v")[0] == env_id]
    if module and versions:
        return max(versions, key=lambda spec: spec.version or 0).id
    message = (
        f"Unknown environment {name!r}. irl envs lists the environments; name one that another module "
        "registers as module:Id."
    )
    close_matches = get_close_matches(env_id, list(gym.registry), n=1)
    if close_matches:
        message += f" Did you mean {close_matches[0]}?"
    if name.lower().endswith(".csv"):
        message += f" To learn from that file, give --demos {name}."
    raise ValueError(message)


def create_environment(
    name: str, options: dict[str, Any], discount: float | None, default_discount: float | None = None
) -> "TabularEnv":
    """Create an environment with its registered step limit, and convert it if it is not tabular.

    Args:
        name: ``Id`` or ``module:Id``.
        options: Keyword arguments of the environment, or of ``from_gymnasium``.
        discount: If given, it overrides the environment's discount.
        default_discount: The discount of an environment that has none, if ``discount`` is None.
    """
    from irl_envs import registry
    from irl_envs.adapters.conversion import CONVERSION_OPTIONS, from_gymnasium
    from irl_envs.env import get_step_limit, is_tabular, world_of

    env_id = resolve_env_id(name)
    default_options = registry.get_default_options(env_id)
    if "discount" in default_options and discount is not None:
        options = options | {"discount": discount}
    conversion_options = {
        key: value
        for key, value in options.items()
        if key in CONVERSION_OPTIONS and key not in default_options
    }
    env = _make_env(env_id, {key: value for key, value in options.items() if key not in conversion_options})
    tabular_env = world_of(env) if is_tabular(env) else None
    if tabular_env is None:
        discount = default_discount if discount is None else discount
        if discount is None:
            raise ValueError(f"{name} does not define a discount; give one with --discount.")
        return from_gymnasium(env, discount=discount, **conversion_options)
    if conversion_options:
        raise _create_option_error(env_id, next(iter(conversion_options)), default_options)
    if discount not in (None, tabular_env.mdp.discount):
        tabular_env = tabular_env.replace(mdp=tabular_env.mdp.replace(discount=discount))
    tabular_env.step_limit = get_step_limit(env)
    return tabular_env


def resolve_fit_environment(
    record: "ModelRecord", path: Path, name: str | None, options: dict[str, Any]
) -> tuple[str, dict[str, object], float | None]:
    """Return the arguments of ``create_environment`` for a saved fit. They default to those of its training.

    Only a ``name`` that the user gave may import a module; the contents of a fit file never do.
    """
    from irl_envs import registry

    if name is None and record.world not in gym.registry:
        raise ValueError(
            f"{path} was trained on {record.world}, which is not registered, and loading a fit never imports "
            "a module. Name the environment with the module that registers it: "
            f"irl evaluate {path} MODULE:{record.world}, "
            f"or irl watch MODULE:{record.world} --fit {path}."
        )
    name = name or str(record.world)
    env_id = resolve_env_id(name)
    discount = float(record.parts["discount"])
    has_discount = "discount" in registry.get_default_options(env_id)
    if env_id == record.world:
        options = registry.merge_options(env_id, record.world_options or {}, options)
        return name, options, options.get("discount", discount) if has_discount else discount
    if not registry.can_be_tabular(env_id) and record.feature_names == record.state_names:
        options = {"arrival_features": True} | options  # the fit has no weights for event features
    return name, options, None if has_discount else discount


def _make_env(env_id: str, options: dict[str, Any]) -> gym.Env[Any, Any]:
    """Call ``gym.make``, and raise errors that list the valid options."""
    from irl_envs import registry

    if options.get("max_episode_steps") is not None:
        checks.validate_integer("max_episode_steps", options["max_episode_steps"])
    default_options = registry.get_default_options(env_id)
    unknown_options = options.keys() - {*default_options, "max_episode_steps"}
    if unknown_options and not registry.has_variadic_options(env_id):
        raise _create_option_error(env_id, next(iter(unknown_options)), default_options)
    try:
        return gym.make(env_id, **options)
    except (ValueError, TypeError, LookupError, AssertionError) as error:
        if isinstance(error, ValueError) and registry.can_be_tabular(env_id):  # it already names the option
            raise
        cause = str(error).partition(" was raised from")[0]
        raise ValueError(f"Cannot make {env_id} with {options}: {type(error).__name__}: {cause}") from None


def _create_option_error(env_id: str, option: str, valid_options: Iterable[str]) -> ValueError:
    choices = ", ".join([*valid_options, "max_episode_steps"])
    return ValueError(f"{env_id} has no option {option!r}; it has {choices}.")
