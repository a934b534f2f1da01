"""Load a command's inputs: a model, its true reward if it has one, and demonstrations."""

import operator
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import irl_agents as irl
from irl_agents.cli.display import Report
from irl_agents.cli.environments import create_environment, parse_pairs
from irl_agents.cli.options import ProblemOptions
from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import split_labeled
from irl_agents.evaluation.real_scores import score_real_baselines
from irl_agents.evaluation.trial import DEFAULT_STEPS, Trial
from irl_agents.io.labels import normalize_label
from irl_agents.models.routes import RouteNetwork
from irl_agents.models.tabular import get_choice_model
from irl_agents.models.tasks import as_model
from irl_agents.models.transition_estimation import count_observed_transitions
from irl_agents.results.routes import replace_demand
from irl_envs.mdp import Model

if TYPE_CHECKING:
    import pandas as pd

ColumnNames = dict[str, str | None]  # by role; None omits the column
PLACEHOLDER_DISCOUNT = 0.5


@dataclass
class Problem:
    """The model and the data that a command works on.

    Attributes:
        name: The environment id, or the stem of the file of demonstrations.
        model: A model, or an environment that has one.
        demos: The expert's episodes, or None if they are to be simulated.
        unlabeled: Episodes that may or may not be the expert's.
        episode_steps: The default length of a simulated episode.
        test_value: The value of the split column in the held-out rows.
        tables: The estimated dynamics and the unobserved pairs, to be saved with the fit.
        demand: For a route network, the network with the trips whose flows are to be predicted.
    """

    name: str
    model: Model
    demos: Demonstrations | None = None
    unlabeled: Demonstrations | None = None
    episode_steps: int = DEFAULT_STEPS
    test_value: str | None = None
    tables: "dict[str, pd.DataFrame]" = field(default_factory=dict)
    demand: RouteNetwork | None = None

    @classmethod
    def load(cls, options: ProblemOptions) -> "Problem":
        """Read the files and build the model that ``options`` specify."""
        _check_sources(options)
        column_names = parse_column_names(options.columns)
        split_column, _, test_value = (options.split_by or "").partition("=")
        demo_column_names = column_names | ({"split": split_column} if split_column else {})
        demos = read_demonstrations(options.demos, demo_column_names, options.encoding)
        unlabeled = read_demonstrations(options.unlabeled, column_names, options.encoding)
        if options.links is not None:
            assert demos is not None
            problem = _load_route_network(options, demos + unlabeled if unlabeled else demos, column_names)
        elif options.world is not None:
            problem = _load_environment(options, options.world, column_names)
        else:
            assert demos is not None
            problem = _load_tables(options, demos, unlabeled, column_names)
        problem.model = augment_model(problem.model, options)
        problem.unlabeled = unlabeled
        if demos is not None:
            problem.demos, problem.unlabeled = split_labeled(as_model(problem.model), demos, unlabeled)
            splits = {value.casefold() for value in set(problem.demos.splits)}
            if split_column or ("test" in splits and len(splits) > 1):
                problem.test_value = normalize_label(test_value) or "test"
        return problem

    def create_trial(
        self, options: ProblemOptions, default_unlabeled_episodes: int = 0, **settings: Any
    ) -> Trial:
        """Return the trial that ``options`` specify. ``settings`` are further fields of ``Trial``."""
        unlabeled_episodes = options.unlabeled_episodes
        if unlabeled_episodes is None:
            unlabeled_episodes = default_unlabeled_episodes
        return Trial(
            model=self.model,
            demos=self.demos,
            unlabeled=self.unlabeled,
            steps=options.steps or self.episode_steps,
            unlabeled_episodes=unlabeled_episodes,
            holdout=options.holdout,
            folds=options.folds,
            test=self.test_value,
            by=options.by,
            max_iterations=options.max_iterations,
            **settings,
        )

    def create_report(
        self,
        trial: Trial,
        demos: Demonstrations | None,
        unlabeled: Demonstrations | None = None,
        seed: int = 0,
    ) -> Report:
        """Return the part of a report that describes the problem and its baseline values."""
        mdp = as_model(self.model)
        report: Report = {
            "world": self.name,
            **get_choice_model(mdp).get_sizes(),
            "discount": mdp.discount,
        }
        if demos is not None:
            report |= {
                "episodes": len(demos),
                "unlabeled": len(unlabeled or ()),
                "simulated": self.demos is None,
            }
        if trial.scorer is not None:
            report |= {"optimal_value": trial.scorer.optimal, "random_value": trial.scorer.random}
            report |= score_real_baselines(self.model, trial.scorer, seed)
        transition_count = count_observed_transitions(mdp)
        if transition_count:
            report["estimated_from"] = transition_count
        if "unseen" in self.tables:
            report["unseen_pairs"] = len(self.tables["unseen"])
        return report


def parse_column_names(columns: list[str] | None) -> ColumnNames:
    """Parse the ``ROLE=NAME`` values of ``--column``."""
    return {role: name or None for role, name in parse_pairs("--column", columns).items()}


def read_demonstrations(
    paths: list[Path] | None, column_names: ColumnNames, encoding: str | None
) -> Demonstrations | None:
    """Read and concatenate CSV files of episodes. Return None if there are no ``paths``."""
    if not paths:
        return None
    parts = (Demonstrations.read_csv(path, columns=column_names, encoding=encoding) for path in paths)
    return reduce(operator.add, parts)


def augment_model(model: Model, options: ProblemOptions) -> Model:
    """Add the previous state (``--memory``) and the time step (``--horizon``) to the state, if requested."""
    if options.memory:
        model = irl.with_memory(model)
    if options.horizon is not None:
        model = irl.with_clock(model, options.horizon, discount=options.discount)
    return model


def get_base_discount(options: ProblemOptions) -> float | None:
    """Return the discount of the model before ``augment_model``.

    A discount of 1 needs terminal states, which the model may have only after the horizon is added.
    """
    return PLACEHOLDER_DISCOUNT if options.horizon and options.discount == 1 else options.discount


def _check_sources(options: ProblemOptions) -> None:
    if (options.links or options.horizon or options.memory) and not options.demos:
        raise ValueError("--links, --horizon and --memory need --demos.")
    if options.links is None and (options.nodes or options.demand):
        raise ValueError(f"--{'nodes' if options.nodes else 'demand'} needs --links.")
    if options.links and options.discount not in (None, 1):
        raise ValueError("--discount cannot be combined with --links: route costs are undiscounted.")
    if options.split_by and not options.demos:
        raise ValueError("--split-by needs --demos.")
    if options.world is None:
        if options.discount is None and options.links is None:
            raise ValueError(
                "Without an environment, give --discount; or name the environment that --demos comes from."
            )
        if options.env_options:
            raise ValueError("--env-arg needs an environment.")
    elif options.transitions is not None or options.unseen is not None:
        flag = "--transitions" if options.transitions else "--unseen"
        raise ValueError(
            f"{options.world} has its own dynamics, so give either an environment or {flag}, not both."
        )


def _load_route_network(options: ProblemOptions, trips: Demonstrations, column_names: ColumnNames) -> Problem:
    assert options.links is not None
    network = irl.route_network(
        options.links, trips, nodes=options.nodes, columns=column_names, encoding=options.encoding
    )
    demand = replace_demand(network, options.demand, column_names, options.encoding)
    return Problem(options.name, network, demand=demand)


def _load_environment(options: ProblemOptions, env_name: str, column_names: ColumnNames) -> Problem:
    env = create_environment(env_name, options.env_options, get_base_discount(options))
    if options.features is not None:
        model = irl.with_features(env.mdp, options.features, columns=column_names, encoding=options.encoding)
        if get_choice_model(model).task_names:
            return Problem(env_name, model)
        env = env.replace(mdp=model.mdp)
    return Problem(env_name, env, episode_steps=env.step_limit or DEFAULT_STEPS)


def _load_tables(
    options: ProblemOptions,
    demos: Demonstrations,
    unlabeled: Demonstrations | None,
    column_names: ColumnNames,
) -> Problem:
    model_options: dict[str, Any] = {
        "discount": get_base_discount(options),
        "features": options.features,
        "columns": column_names,
        "encoding": options.encoding,
    }
    if unlabeled is not None:
        demos = demos + replace(unlabeled, labelled=np.zeros(len(unlabeled), bool))
    if options.transitions is not None:
        return Problem(options.name, irl.model_from_tables(options.transitions, demos=demos, **model_options))
    model = irl.estimate_model(demos, unseen=options.unseen or "refuse", **model_options)
    tables = {
        "transitions": irl.transitions_table(model),
        "unseen": irl.unseen_pairs(demos, by_task=bool(get_choice_model(model).task_names)),
    }
    return Problem(options.name, model, tables=tables)
