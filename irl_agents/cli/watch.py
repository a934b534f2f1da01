"""The ``irl watch`` command."""

from pathlib import Path
from typing import Annotated

import gymnasium as gym
from typer import Argument, Option

from irl_agents.cli import options
from irl_agents.cli.environments import create_environment, parse_json_values, resolve_fit_environment
from irl_agents.io.writing import expand_home


def watch(
    subject: Annotated[
        str,
        Argument(
            metavar="FIT_OR_WORLD", help="A saved fit, an environment id, or module:Id.", show_default=False
        ),
    ],
    fit_path: Annotated[
        Path | None, Option("--fit", metavar="FILE", help="A saved fit to play in the named environment.")
    ] = None,
    transfer: Annotated[
        bool, Option("--transfer", help="Transfer the reward to another environment with the same features.")
    ] = False,
    demos: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A CSV of episodes to replay instead of a policy. Repeatable."),
    ] = None,
    gif: Annotated[
        Path | None, Option(metavar="FILE", help="Write this file instead of opening a window.")
    ] = None,
    env_args: options.EnvArgs = None,
    columns: options.Columns = None,
    encoding: options.Encoding = None,
    episodes: Annotated[
        int | None, Option(min=1, help="Episodes to play: by default all of --demos, else 3, or 1 in a GIF.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="The maximum number of steps per episode.")] = None,
    rate: Annotated[float | None, Option(help="Steps per second; the environment's by default.")] = None,
    seed: options.Seed = 0,
) -> None:
    """Play a fit with its learned reward, replay recorded episodes, or watch an environment's expert."""
    from irl_agents.cli.outputs import check_output
    from irl_agents.cli.problem import parse_column_names, read_demonstrations
    from irl_agents.playback import watching
    from irl_agents.playback.arguments import DEFAULT_DISCOUNT
    from irl_agents.results.fit import Fit

    if gif is not None:
        check_output(gif, [expand_home(subject), *filter(None, [fit_path]), *(demos or [])])
        if gif.suffix.lower() != ".gif":
            raise ValueError(f"--gif names a GIF, so {gif} must end in .gif.")
    env_name: str | None = subject
    env_options = parse_json_values("--env-arg", env_args)
    if fit_path is None and not _is_env_name(subject):
        fit_path = _resolve_fit_path(subject)
        env_name = None
        transfer = transfer or bool(env_options)
    if fit_path is None:
        if transfer:
            raise ValueError("--transfer needs a fit; give one with --fit.")
        env = create_environment(subject, env_options, None, DEFAULT_DISCOUNT)
        fit = None
    else:
        fit = Fit.load(fit_path)
        if env_name is None and fit.model.world is None:
            raise ValueError(
                f"{fit_path} records no environment. If it was trained on one, use "
                f"irl watch WORLD --fit {fit_path}."
            )
        env = create_environment(*resolve_fit_environment(fit.model, fit_path, env_name, env_options))
        try:
            fit.validate_model(env, str(fit_path))
        except ValueError:
            if not transfer:
                raise
            fit = fit.transfer(env)
    watching.watch(
        env,
        fit,
        demos=read_demonstrations(demos, parse_column_names(columns), encoding),
        gif=gif,
        episodes=episodes,
        steps=steps,
        rate=rate,
        seed=seed,
    )
    if gif:
        print(f"Wrote {gif}.")


def _is_env_name(subject: str) -> bool:
    path = expand_home(subject)
    return subject in gym.registry or (":" in subject and not path.exists() and path.suffix.lower() != ".npz")


def _resolve_fit_path(subject: str) -> Path:
    path = expand_home(subject)
    if path.suffix.lower() == ".csv":
        raise ValueError(f"A CSV of episodes records no environment; use irl watch WORLD --demos {subject}.")
    if not path.exists():
        raise FileNotFoundError(f"{subject} is neither a file nor an environment that irl envs lists.")
    return path
