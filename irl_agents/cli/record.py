"""The ``irl record`` command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from irl_agents.cli import options
from irl_agents.cli.environments import create_environment, parse_json_values, parse_pairs


def record(
    world: Annotated[str, Argument(help=options.ENV_ID_HELP, show_default=False)],
    output: Annotated[
        Path, Option("--output", "-o", help="The CSV file to create or append to.", show_default=False)
    ],
    env_args: options.EnvArgs = None,
    performer: Annotated[str | None, Option(help="The demonstrator's name; your login by default.")] = None,
    expert: Annotated[
        bool, Option("--expert/--unlabeled", help="The label of the episodes. The L key toggles it.")
    ] = True,
    episodes: Annotated[int | None, Option(min=1, help="Quit after saving this number of episodes.")] = None,
    step_by_step: Annotated[
        bool, Option("--step-by-step", help="Make a real-time environment wait for a key at each step.")
    ] = False,
    rate: Annotated[
        float | None, Option(help="Steps per second, of a real-time environment or of a held key (15).")
    ] = None,
    keys: Annotated[
        list[str] | None,
        Option("--key", metavar="ACTION=KEY", help="Your key for an action, such as pickup=e."),
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="The seed from which the episodes' seeds derive.")] = None,
    encoding: options.Encoding = None,
) -> None:
    """Control an environment with the keyboard and save the episodes as demonstrations."""
    from irl_agents.cli.display import format_count
    from irl_agents.data.demonstrations import Demonstrations
    from irl_agents.playback.arguments import DEFAULT_DISCOUNT
    from irl_agents.recorder import session
    from irl_envs.adapters.converted import ConvertedEnv

    env = create_environment(world, parse_json_values("--env-arg", env_args), None, DEFAULT_DISCOUNT)
    demos = session.record(
        env,
        output,
        performer=performer,
        labelled=expert,
        episodes=episodes,
        step_by_step=step_by_step,
        rate=rate,
        keys=parse_pairs("--key", keys),
        seed=seed,
        encoding=encoding,
    )
    if not len(demos):
        print("Nothing was recorded.")
        return
    env_flags = [word for pair in env_args or [] for word in ("--env-arg", pair)]
    if isinstance(env, ConvertedEnv):
        env_flags += ["--discount", str(env.mdp.discount)]
    episodes_text = format_count(len(demos), "episode")
    steps_text = format_count(demos.n_decisions, "step")
    print(f"Added {episodes_text} ({steps_text}) to {output}.")
    has_expert = demos.labelled.any() or Demonstrations.read_csv(output, encoding=encoding).labelled.any()
    data_flags = ["--demos" if has_expert else "--unlabeled", str(output)]
    print("Next:", shlex.join(["irl", "train", world, *env_flags, *data_flags]))
    if not has_expert:
        print("That command simulates the expert; add --demos FILE to use recorded expert episodes.")
