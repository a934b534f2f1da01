"""The ``irl counterfactual`` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from irl_agents.cli import options
from irl_agents.cli.environments import parse_json_values
from irl_agents.cli.evaluate import apply_fit_defaults

_TrainingDemos = Annotated[
    list[Path] | None,
    options.create_data_option(metavar="FILE", help="The training episodes, for a model from tables."),
]


def _create_change_option(*flags: str, **settings: Any) -> Any:
    return Option(*flags, rich_help_panel="The change", **settings)


@options.add_problem_options(exclude=options.TRAINING_OPTIONS, world=options.FitEnvId, demos=_TrainingDemos)
def counterfactual(
    path: options.FitPath,
    *,
    new_features: Annotated[
        Path | None, _create_change_option(metavar="FILE", help="The features after the change.")
    ] = None,
    new_transitions: Annotated[
        Path | None, _create_change_option(metavar="FILE", help="The transitions after the change.")
    ] = None,
    new_env_args: Annotated[
        list[str] | None,
        _create_change_option("--new-env-arg", metavar="NAME=VALUE", help="A changed environment option."),
    ] = None,
    new_links: Annotated[
        Path | None, _create_change_option(metavar="FILE", help="The links after the change.")
    ] = None,
    close: Annotated[
        list[str] | None,
        _create_change_option(metavar="FROM>TO", help="Close a link. Quote the value. Repeatable."),
    ] = None,
    weights: Annotated[
        list[str] | None, _create_change_option("--weight", metavar="FEATURE=X", help="Set a weight.")
    ] = None,
    scale: Annotated[
        list[str] | None, _create_change_option(metavar="FEATURE=X", help="Multiply a weight.")
    ] = None,
    draws: Annotated[
        int, Option(min=2, metavar="N", help="The number of Monte Carlo draws for the intervals.")
    ] = 200,
    output: options.ImagePath = None,
    problem_options: options.ProblemOptions,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Predict behavior before and after a change of features, dynamics or a weight."""
    if not (new_features or new_transitions or new_env_args or new_links or close or weights or scale):
        raise ValueError(
            "Specify a change: --new-features, --new-transitions, --new-env-arg, --new-links, --close, "
            "--weight or --scale."
        )
    if (new_links or close) and problem_options.links is None:
        raise ValueError("--new-links and --close need --links.")
    import irl_agents as irl
    from irl_agents.cli import display, outputs
    from irl_agents.cli.problem import Problem, augment_model, get_base_discount, parse_column_names
    from irl_agents.evaluation.counterfactual import SOFT_VALUE_NOTE
    from irl_agents.models.tasks import as_model

    fit = irl.Fit.load(path)
    problem_options = apply_fit_defaults(problem_options, fit.model, path)
    with outputs.reserve_output_path(output, f"{problem_options.name}-counterfactual", ".png") as image_path:
        inputs = [
            path,
            *problem_options.input_paths,
            *filter(None, [new_features, new_transitions, new_links]),
        ]
        outputs.check_image_path(image_path, inputs, owner_suffixes=[".npz", outputs.CHECKPOINT_SUFFIX])
        problem = Problem.load(problem_options)
        original_model = problem.demand or as_model(problem.model)
        fit.validate_model(original_model, str(path))
        read_options: dict[str, Any] = {
            "columns": parse_column_names(problem_options.columns),
            "encoding": problem_options.encoding,
        }

        # The change applies to the model without --horizon and --memory, which are added again afterward.
        base_discount = get_base_discount(problem_options)
        base_options = replace(problem_options, horizon=None, memory=False, discount=base_discount)
        changed_model: Any = original_model
        if base_options != problem_options:
            changed_model = Problem.load(base_options).model
        if new_env_args:
            if problem_options.world is None:
                raise ValueError("--new-env-arg needs an environment.")
            changed_options = base_options.with_env_options("--new-env-arg", new_env_args)
            changed_model = as_model(Problem.load(changed_options).model)
        transitions_path = new_links or new_transitions
        if transitions_path:
            changed_model = irl.with_transitions(
                changed_model, transitions_path, features=new_features, **read_options
            )
        elif new_features:
            changed_model = irl.with_features(changed_model, new_features, **read_options)
        for link in close or []:
            if link.count(">") != 1:
                raise ValueError(f"--close takes a link as 'FROM>TO', in quotes, not {link!r}.")
            changed_model = changed_model.closing(*link.split(">"))

        result = irl.counterfactual(
            fit,
            augment_model(changed_model, problem_options),
            weights=parse_json_values("--weight", weights),
            scale=parse_json_values("--scale", scale),
            model=original_model,
            draws=draws,
            seed=seed,
        )
        with outputs.warn_on_plot_failure(image_path) as saved_paths:
            result.plot(image_path)
    tables = {name: getattr(result, name).reset_index().to_dict("records") for name in result.titles}
    report = {"tables": tables, "titles": result.titles, "notes": result.notes, "files": saved_paths}
    if as_json:
        display.print_json(report)
    else:
        display.print_counterfactual(report | {"notes": [SOFT_VALUE_NOTE, *result.notes]})
