"""The ``irl train`` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from irl_agents.cli import options
from irl_agents.cli.environments import parse_json_values

if TYPE_CHECKING:
    import pandas as pd

    from irl_agents.data.demonstrations import Demonstrations
    from irl_agents.results.fit import Fit


@options.add_problem_options()
def train(
    *,
    learner_name: Annotated[
        str,
        Option(
            "--learner",
            "-l",
            metavar="NAME",
            help="max-causal-entropy, max-margin, projection, ssirl, scirl, behavior-cloning "
            "or module:function.",
        ),
    ] = "max-causal-entropy",
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The fit file; its figure and tables are saved next to it. By default under runs/.",
        ),
    ] = None,
    learner_args: Annotated[
        list[str] | None,
        Option("--learner-arg", metavar="NAME=VALUE", help="An argument of the learner, such as l2=0."),
    ] = None,
    episodes: Annotated[
        int | None,
        options.create_data_option(min=1, metavar="N", help="Expert episodes to simulate, 10 by default."),
    ] = None,
    problem_options: options.ProblemOptions,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Learn a reward, print its scores, and save the fit with a figure."""
    arguments = parse_json_values("--learner-arg", learner_args)
    from irl_agents.cli import display, outputs
    from irl_agents.cli.fit_files import FitFiles
    from irl_agents.evaluation.registry import Learner

    learner = Learner.from_specification(learner_name)
    with outputs.reserve_output_path(output, problem_options.name, ".npz") as path:
        files = FitFiles(path, problem_options.input_paths)
        from irl_agents.cli.problem import Problem
        from irl_agents.data.validation import append_unlabeled
        from irl_agents.io.writing import write_csv
        from irl_agents.models.tasks import as_model
        from irl_agents.results.routes import link_flows
        from irl_agents.results.terminal_states import count_terminal_states, describe_terminal_states

        problem = Problem.load(problem_options)
        needs_unlabeled = learner.name in ("ssirl", "reward_mixture")
        trial = problem.create_trial(
            problem_options,
            default_unlabeled_episodes=options.DEFAULT_UNLABELED_EPISODES if needs_unlabeled else 0,
            arguments=arguments,
        )
        demos, unlabeled = trial.get_episodes(episodes or options.DEFAULT_EPISODES, seed)
        files.check_overwrites(["picture", *problem.tables, *_list_expected_tables(learner.name, unlabeled)])
        with display.show_iteration_progress(learner.name) as report_progress:
            fit, row = trial.run_learner(learner, demos, unlabeled, seed, report_progress)
            tables = _create_tables(fit, unlabeled) | problem.tables
        if problem.demand is not None and fit.policy is None:
            tables["flows"] = link_flows(problem.demand, fit)

        uses_unlabeled = "unlabeled" in learner.parameters
        report = problem.create_report(trial, demos, unlabeled, seed)
        report["held_out"] = row.pop("held_out", None)
        report["results"] = [{"learner": learner.name} | row]
        report["notes"] = _collect_notes(fit, unlabeled, uses_unlabeled)
        if problem.demos and fit.endings is None:
            terminal_count = count_terminal_states(problem.model, demos)
            if terminal_count:
                report["notes"].append(describe_terminal_states(terminal_count))
        if "weights" in tables and (as_json or trial.scorer is None):
            report |= _create_weight_report(tables["weights"])

        with files.stage_files(tables) as staged_paths:
            fit.save(staged_paths["fit"])
            for name, table in tables.items():
                write_csv(table, staged_paths[name])
            if not as_json:  # print before plotting, which takes as long as everything else
                display.print_report(report)
            with outputs.warn_on_plot_failure(files.paths["picture"]):
                from irl_agents.evaluation.figures import save_fit_figure

                used_unlabeled = unlabeled if uses_unlabeled else None
                plotted_demos = append_unlabeled(as_model(problem.model), demos, used_unlabeled)
                save_fit_figure(staged_paths["picture"], trial, plotted_demos, fit, learner.name, row)
    if as_json:
        display.print_json(report | {"files": files.saved_paths})
    else:
        display.print_footer({"files": files.saved_paths})


def _list_expected_tables(learner_name: str, unlabeled: "Demonstrations | None") -> list[str]:
    """Return the tables that the fit will have, so that their paths can be checked before it starts."""
    names = ["states"] if learner_name == "behavior_cloning" else ["weights", "states"]
    if unlabeled and learner_name == "max_causal_entropy":
        names.append("pooled")
    return names


def _create_weight_report(table: "pd.DataFrame") -> dict[str, object]:
    return {
        "weights": table.to_dict("records"),
        "unidentified": table.attrs.get("unidentified", []),
        "errors": table.attrs.get("errors"),
        "weight_notes": table.attrs.get("notes", []),
    }


def _create_tables(fit: "Fit", unlabeled: "Demonstrations | None") -> "dict[str, pd.DataFrame]":
    import pandas as pd

    tables = {name: table.reset_index() for name, table in fit.tables().items()}
    if unlabeled and fit.unlabeled_weights is not None:
        tables["pooled"] = pd.DataFrame(
            {
                "file": unlabeled.sources,
                "episode": unlabeled.names,
                "performer": unlabeled.performers,
                "pooled": fit.unlabeled_weights > 0,
            }
        )
    return tables


def _collect_notes(fit: "Fit", unlabeled: "Demonstrations | None", uses_unlabeled: bool) -> list[str]:
    notes = fit.notes()
    if unlabeled and not uses_unlabeled:
        notes.append(f"{fit.learner} does not use the unlabeled episodes.")
    elif fit.learner == "ssirl" and not unlabeled:
        notes.append("Without unlabeled episodes, ssirl equals max_margin.")
    return notes
