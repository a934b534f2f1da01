"""The ``irl compare`` command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from irl_agents.cli import options
from irl_agents.cli.interrupts import unwrap_interrupts

_SWEEP_PANEL = "Repeated runs"


@options.add_problem_options(exclude=["demand"])
def compare(
    *,
    learners: Annotated[
        list[str] | None,
        Option(
            "--learner",
            "-l",
            metavar="NAME",
            help="A name or module:function. Repeatable; by default every learner that applies.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The image file, by default under runs/. "
            "A checkpoint is saved next to it, so the same path resumes.",
        ),
    ] = None,
    episodes: Annotated[
        list[int] | None,
        Option(
            min=1,
            metavar="N",
            help="Expert episodes to simulate, 10 by default. Repeat it for several sample sizes.",
            rich_help_panel=_SWEEP_PANEL,
        ),
    ] = None,
    seeds: Annotated[
        int,
        Option(
            min=1,
            metavar="N",
            help="The number of seeds to average over, starting at --seed.",
            rich_help_panel=_SWEEP_PANEL,
        ),
    ] = 1,
    workers: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="The number of processes; by default one per core if there are several seeds.",
            rich_help_panel=_SWEEP_PANEL,
        ),
    ] = None,
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="A Dask scheduler to run on.", rich_help_panel=_SWEEP_PANEL),
    ] = None,
    transfer: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE",
            help="Also score each reward with this environment option changed, such as slip=0. Repeatable.",
        ),
    ] = None,
    problem_options: options.ProblemOptions,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Run every learner on the same demonstrations, and plot their rewards side by side."""
    if transfer and problem_options.world is None:
        raise ValueError("--transfer changes an option of an environment, so it needs one.")
    from irl_agents.cli import display, outputs

    with outputs.reserve_output_path(output, f"{problem_options.name}-compare", ".png") as image_path:
        outputs.check_image_path(image_path, problem_options.input_paths, owner_suffixes=[".npz"])
        checkpoint = image_path.with_suffix(outputs.CHECKPOINT_SUFFIX)
        outputs.check_output(checkpoint, problem_options.input_paths)
        from irl_agents.cli.problem import Problem
        from irl_agents.evaluation.comparison import Comparison

        problem = Problem.load(problem_options)
        transfer_models = {
            change: Problem.load(problem_options.with_env_options("--transfer", [change])).model
            for change in transfer or []
        }
        trial = problem.create_trial(
            problem_options,
            default_unlabeled_episodes=options.DEFAULT_UNLABELED_EPISODES,
            transfer=transfer_models,
        )
        try:
            with display.show_sweep_progress("Fitting") as report_progress, unwrap_interrupts():
                result = Comparison.from_trial(
                    trial,
                    learners or None,
                    episodes or [options.DEFAULT_EPISODES],
                    seeds,
                    seed,
                    workers=workers,
                    scheduler=scheduler,
                    checkpoint=checkpoint,
                    callback=report_progress,
                )
        except KeyboardInterrupt:
            display.print_warning(
                f"Stopped. To resume, repeat the command with --output {shlex.quote(str(image_path))}"
            )
            raise
        with outputs.warn_on_plot_failure(image_path) as saved_paths:
            result.plot_results(image_path)

    report = problem.create_report(trial, result.demos, result.unlabeled, seed) | {
        "results": result.compute_means(),
        "runs": result.get_run_rows(),
        "notes": result.notes,
        "files": saved_paths | {"runs": str(checkpoint)},
    }
    if as_json:
        display.print_json(report)
    else:
        display.print_report(report)
