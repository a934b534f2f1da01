"""The ``irl evaluate`` command."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from irl_agents.cli import options
from irl_agents.cli.environments import resolve_fit_environment

if TYPE_CHECKING:
    from irl_agents.results.model_record import ModelRecord

_TestDemos = Annotated[
    list[Path] | None,
    options.create_data_option(metavar="FILE", help="CSV of episodes whose actions to predict."),
]


@options.add_problem_options(
    exclude=[*options.TRAINING_OPTIONS, "demand"], world=options.FitEnvId, demos=_TestDemos
)
def evaluate(
    path: options.FitPath,
    *,
    transfer: Annotated[
        bool, Option("--transfer", help="Transfer the weights to another model with the same features.")
    ] = False,
    output: options.ImagePath = None,
    problem_options: options.ProblemOptions,
    train_demos: Annotated[
        list[Path] | None,
        options.create_data_option(
            metavar="FILE",
            help="The training episodes, for the action-count baseline and for estimated dynamics.",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Score a saved fit in its environment, on other demonstrations, or in another environment."""
    from irl_agents.cli import display, outputs
    from irl_agents.cli.problem import Problem, parse_column_names, read_demonstrations
    from irl_agents.data.validation import split_labeled
    from irl_agents.evaluation.held_out import held_out_scores
    from irl_agents.models.tasks import as_model
    from irl_agents.results.fit import Fit

    fit = Fit.load(path)
    problem_options = apply_fit_defaults(problem_options, fit.model, path)
    if train_demos and not problem_options.demos:
        raise ValueError("--train-demos needs --demos, the episodes to predict.")
    with outputs.reserve_output_path(output, f"{problem_options.name}-evaluate", ".png") as image_path:
        inputs = [path, *problem_options.input_paths, *(train_demos or [])]
        outputs.check_image_path(image_path, inputs, owner_suffixes=[".npz", outputs.CHECKPOINT_SUFFIX])
        column_names = parse_column_names(problem_options.columns)
        encoding = problem_options.encoding
        dynamics_sources = (problem_options.world, problem_options.transitions, problem_options.links)
        if train_demos and all(source is None for source in dynamics_sources):
            # Estimate the dynamics from the training episodes, as the fit did.
            problem = Problem.load(replace(problem_options, demos=train_demos))
            problem.name = problem_options.name
            test_demos = read_demonstrations(problem_options.demos, column_names, encoding)
            problem.demos = test_demos and split_labeled(as_model(problem.model), test_demos)[0]
        else:
            problem = Problem.load(problem_options)
        if not transfer:
            fit.validate_model(problem.model, str(path))
        if transfer or (fit.policy is None and problem_options.links is None):
            fit = fit.transfer(problem.model)

        trial = problem.create_trial(problem_options)
        row = trial.score_fit(fit, problem.demos) | {"planner_calls": None}
        report = problem.create_report(trial, problem.demos)
        report["results"] = [{"learner": fit.learner} | row]
        if problem.demos is not None and problem.demos.n_decisions:
            train = read_demonstrations(train_demos, column_names, encoding)
            report["held_out"] = {
                "split": "all of --demos",
                "decisions": problem.demos.n_decisions,
                "scores": held_out_scores(problem.model, fit, train, problem.demos),
            }
            report["notes"] = ["These scores are held out only if the fit was trained on other episodes."]
            if not train_demos:
                report["notes"].append("Give --train-demos for the action-count baseline.")
        with outputs.warn_on_plot_failure(image_path) as saved_paths:
            from irl_agents.evaluation.figures import create_scored_panel, save_figure

            save_figure(image_path, trial, problem.demos, [create_scored_panel(fit, fit.learner, row)])
    report["files"] = saved_paths
    if as_json:
        display.print_json(report)
    else:
        display.print_report(report)


def apply_fit_defaults(
    problem_options: options.ProblemOptions, record: "ModelRecord", path: Path
) -> options.ProblemOptions:
    """Fill in the environment, its options and the discount from a saved fit, unless they were given."""
    if problem_options.world is not None or (record.world and problem_options.transitions is None):
        env_name, env_options, discount = resolve_fit_environment(
            record, path, problem_options.world, problem_options.env_options
        )
        problem_options = replace(problem_options, world=env_name, env_options=env_options)
    elif problem_options.demos:
        discount = float(record.parts["discount"].split(",")[0])
    else:
        raise ValueError(
            f"{path} records no environment. Name its environment, or give --demos and the tables that it "
            "was trained on."
        )
    if problem_options.discount is not None:
        return problem_options
    return replace(problem_options, discount=discount)
