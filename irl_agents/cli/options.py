"""Options that several commands share."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_origin

from typer import Argument, Option

from irl_agents.cli.environments import parse_json_values
from irl_agents.io.writing import expand_home

Command = Callable[..., None]

TABLES_PANEL = "Model from tables, instead of an environment"
DATA_PANEL = "Demonstrations"
DEFAULT_EPISODES = 10
DEFAULT_UNLABELED_EPISODES = 20
# The fields of ProblemOptions that only the commands that fit a learner have.
TRAINING_OPTIONS = (
    "unlabeled_episodes",
    "unlabeled",
    "steps",
    "holdout",
    "folds",
    "by",
    "split_by",
    "max_iterations",
)

# Mutually exclusive options, with the reason. The first of each pair would otherwise be silently ignored.
_CONFLICTS = {
    ("episodes", "demos"): "it counts simulated episodes",
    ("steps", "demos"): "it is the length of simulated episodes",
    ("unlabeled_episodes", "demos"): "it counts simulated episodes; give a file with --unlabeled",
    ("unlabeled_episodes", "unlabeled"): "it counts simulated episodes",
    ("holdout", "split_by"): "both select the test set",
    ("folds", "holdout"): "both select the test set",
    ("folds", "split_by"): "both select the test set",
    ("workers", "scheduler"): "the cluster has its own workers",
    ("unseen", "transitions"): "it applies to dynamics that are estimated from --demos",
    ("by", "split_by"): "both select the test set",
    ("world", "links"): "both define the transitions",
    ("transitions", "links"): "both define the transitions",
    ("unseen", "links"): "it applies to dynamics that are estimated from --demos",
    ("features", "links"): "the features are columns of the links",
}
_DISPLAY_NAMES = {"world": "An environment", "by": "--holdout-by"}


def create_table_option(*flags: str, **settings: Any) -> Any:
    """Return an option that the help lists under ``TABLES_PANEL``."""
    return Option(*flags, rich_help_panel=TABLES_PANEL, **settings)


def create_data_option(*flags: str, **settings: Any) -> Any:
    """Return an option that the help lists under ``DATA_PANEL``."""
    return Option(*flags, rich_help_panel=DATA_PANEL, **settings)


ENV_ID_HELP = "An environment id, as irl envs lists them, or module:Id."
FitPath = Annotated[Path, Argument(metavar="FIT", help="A saved fit.", show_default=False)]
FitEnvId = Annotated[
    str | None, Argument(help="An environment id; by default that of the fit.", show_default=False)
]
ImagePath = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="The image file. By default under runs/.")
]
EnvArgs = Annotated[
    list[str] | None,
    Option("--env-arg", metavar="NAME=VALUE", help="An option of the environment, such as size=128."),
]
Columns = Annotated[
    list[str] | None,
    create_data_option("--column", metavar="ROLE=NAME", help="Your name for a column, such as state=zone."),
]
Encoding = Annotated[
    str | None,
    create_data_option(
        metavar="NAME",
        help="The encoding of files that are not Unicode, such as windows-1251; windows-1252 by default.",
    ),
]
Seed = Annotated[int, Option(min=0, metavar="N", help="The random seed.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]


@dataclass(frozen=True, kw_only=True)
class ProblemOptions:
    """The options that specify a model, its demonstrations and the test set.

    ``add_problem_options`` turns each ``Annotated`` field into a parameter of a command. ``world`` is the
    environment id, and ``env_options`` holds the parsed ``env_args``.
    """

    world: Annotated[str | None, Argument(help=ENV_ID_HELP, show_default=False)] = None
    env_args: EnvArgs = None
    env_options: dict[str, object] = field(default_factory=dict)
    unlabeled_episodes: Annotated[
        int | None,
        create_data_option(
            min=0,
            metavar="N",
            help="Unlabeled episodes to simulate, half of them the expert's; 20 by default if SSIRL runs.",
        ),
    ] = None
    demos: Annotated[
        list[Path] | None,
        create_data_option(
            metavar="FILE",
            help="CSV: episode, step, state, action; or state, action, next_state, done. "
            "Repeat it to combine files. Simulated if omitted.",
        ),
    ] = None
    unlabeled: Annotated[
        list[Path] | None,
        create_data_option(metavar="FILE", help="CSV of episodes that may or may not be the expert's."),
    ] = None
    columns: Columns = None
    encoding: Encoding = None
    steps: Annotated[
        int | None,
        create_data_option(
            min=1, metavar="N", help="Steps per simulated episode; the environment's limit by default."
        ),
    ] = None
    holdout: Annotated[
        float | None,
        create_data_option(
            min=0,
            max=1,
            metavar="X",
            help="The fraction of demonstrators, or else episodes, to hold out and predict; "
            "0.2 by default without an environment.",
        ),
    ] = None
    folds: Annotated[
        int | None, create_data_option(min=2, metavar="N", help="The number of cross-validation folds.")
    ] = None
    by: Annotated[
        str | None, create_data_option("--holdout-by", metavar="task", help="Hold out whole tasks.")
    ] = None
    split_by: Annotated[
        str | None,
        create_data_option(
            metavar="COLUMN", help="Hold out the rows where this column is test, or COLUMN=VALUE."
        ),
    ] = None
    transitions: Annotated[
        Path | None,
        create_table_option(
            metavar="FILE",
            help="CSV: state, action, next_state and optionally probability. "
            "Estimated from --demos if omitted.",
        ),
    ] = None
    features: Annotated[
        Path | None,
        create_table_option(
            metavar="FILE",
            help="CSV: state, optionally action, and a column per feature. One feature per state if omitted.",
        ),
    ] = None
    links: Annotated[
        Path | None,
        create_table_option(
            metavar="FILE",
            help="CSV of a route network: state, next_state and a column per feature. "
            "--demos are trips on it.",
        ),
    ] = None
    nodes: Annotated[
        Path | None,
        create_table_option(metavar="FILE", help="CSV of coordinates for a map of the --links: state, x, y."),
    ] = None
    demand: Annotated[
        Path | None,
        create_table_option(
            metavar="FILE",
            help="CSV: origin, destination, trips. Flows on the --links are predicted for these trips, "
            "or else for --demos.",
        ),
    ] = None
    horizon: Annotated[
        int | None,
        create_table_option(min=1, metavar="N", help="A finite horizon: every episode ends after N actions."),
    ] = None
    memory: Annotated[
        bool,
        create_table_option(
            "--memory",
            help="Add the previous state to the state, with features for reversing and repeating a step.",
        ),
    ] = False
    discount: Annotated[
        float | None,
        create_table_option(
            metavar="X", help="The discount factor, from 0 to 1. A Gymnasium environment needs it too."
        ),
    ] = None
    unseen: Annotated[
        str | None,
        create_table_option(
            metavar="RULE",
            help="How estimated dynamics treat unobserved state-action pairs: "
            "refuse (the default), forbid or stay.",
        ),
    ] = None
    max_iterations: Annotated[
        int | None, Option(min=1, metavar="N", help="The maximum number of iterations.")
    ] = None

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> "ProblemOptions":
        """Create the options from their command-line values, and parse ``env_args``."""
        options = cls(**arguments, env_options=parse_json_values("--env-arg", arguments["env_args"]))
        if "discount" in options.env_options and options.discount is not None:
            raise ValueError("Give either --discount or --env-arg discount, not both.")
        if options.world is None:
            return options
        return replace(options, world=options.world.removeprefix("irl_envs:"))

    @property
    def name(self) -> str:
        """The environment id, or else the stem of the first file of demonstrations."""
        if self.world is None and not self.demos:
            raise ValueError(
                "Name an environment (irl envs lists them), or give your data with --demos and --discount."
            )
        return self.world or (self.demos or [])[0].stem

    @property
    def input_paths(self) -> list[Path]:
        tables = (self.transitions, self.features, self.links, self.nodes, self.demand)
        return [path for path in (*tables, *(self.demos or []), *(self.unlabeled or [])) if path]

    def with_env_options(self, flag: str, pairs: list[str]) -> "ProblemOptions":
        """Return a copy without demonstrations, whose environment has these ``NAME=VALUE`` options."""
        env_options = self.env_options | parse_json_values(flag, pairs)
        return replace(self, env_options=env_options, demos=None, unlabeled=None, split_by=None)


def add_problem_options(exclude: Collection[str] = (), **annotations: object) -> Callable[[Command], Command]:
    """Return a decorator that expands a command's ``problem_options`` parameter into separate options.

    Typer sees a parameter for each field of ``ProblemOptions``, and the command receives one instance.

    Args:
        exclude: Fields that the command does not offer. They keep their defaults.
        **annotations: Replacements for the annotations of fields, such as those with other help texts.
    """
    shared_parameters = {
        option.name: inspect.Parameter(
            option.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=option.default,
            annotation=annotations.get(option.name, option.type),
        )
        for option in fields(ProblemOptions)
        if get_origin(option.type) is Annotated and option.name not in exclude
    }

    def decorator(command: Command) -> Command:
        parameters: list[inspect.Parameter] = []
        for parameter in inspect.signature(command).parameters.values():
            parameters += shared_parameters.values() if parameter.name == "problem_options" else [parameter]

        @wraps(command)
        def run_command(**arguments: Any) -> None:
            _reject_conflicts(arguments)
            shared_arguments = {name: arguments.pop(name) for name in shared_parameters}
            command(problem_options=ProblemOptions.from_arguments(shared_arguments), **arguments)

        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorator


def expand_path_arguments(command: Command) -> Command:
    """Decorate ``command`` to expand ``~`` in every ``Path`` argument. A shell skips ``--output=~/x``."""

    def expand_value(value: object) -> object:
        if isinstance(value, list):
            return [expand_value(item) for item in value]
        return expand_home(value) if isinstance(value, Path) else value

    @wraps(command)
    def run_command(**arguments: object) -> None:
        command(**{name: expand_value(value) for name, value in arguments.items()})

    return run_command


def _reject_conflicts(arguments: Mapping[str, object]) -> None:
    for names, reason in _CONFLICTS.items():
        if all(arguments.get(name) not in (None, []) for name in names):
            first, second = (_DISPLAY_NAMES.get(name, f"--{name.replace('_', '-')}") for name in names)
            raise ValueError(f"{first} cannot be combined with {second}: {reason}.")
