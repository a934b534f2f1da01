"""Compare learners on the same demonstrations: run a sweep of trials and average the scores."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from importlib.metadata import version
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import append_unlabeled, split_labeled
from irl_agents.evaluation.intervals import compute_half_width
from irl_agents.evaluation.real_scores import REAL_EPISODE_COUNT, is_estimated_environment
from irl_agents.evaluation.registry import LEARNERS, Learner
from irl_agents.evaluation.serialization import PickledByValue
from irl_agents.evaluation.sweep import Row, sweep
from irl_agents.evaluation.trial import Trial
from irl_agents.io.writing import check_writable
from irl_agents.models.tabular import get_choice_model
from irl_agents.models.tasks import as_model
from irl_agents.results.fit import Fit
from irl_agents.results.tables import attach_notes
from irl_envs import checks
from irl_envs.env import world_of
from irl_envs.mdp import Model

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_EPISODES = 10
DEFAULT_UNLABELED_EPISODES = 20
MAX_EXPANDED_STATES = 20_000  # nodes of a route network times its destinations
UNLABELED_SUFFIX = " + unlabeled"
# The metrics that get a confidence interval over the seeds.
_INTERVAL_PREFIXES = (
    "share",
    "nearest_share",
    "agreement",
    "held_out_",
    "real_return",
    "nearest_real_return",
)
# Keys of a run, which checkpoints store: the data for its panel, and the error if the learner rejected it.
_PLOT_KEY = "picture"
_ERROR_KEY = "refused"

LearnerLike = str | Callable[..., Fit]
Learners = LearnerLike | Sequence[LearnerLike] | Mapping[str, LearnerLike]


def compare(
    model: Model,
    demos: Demonstrations | None = None,
    learners: Learners | None = None,
    *,
    unlabeled: Demonstrations | None = None,
    episodes: int | Sequence[int] = DEFAULT_EPISODES,
    steps: int | None = None,
    unlabeled_episodes: int = DEFAULT_UNLABELED_EPISODES,
    holdout: float | None = None,
    folds: int | None = None,
    test: str | None = None,
    by: str | None = None,
    transfer: Mapping[str, Model] | None = None,
    max_iterations: int | None = None,
    seeds: int = 1,
    seed: int = 0,
    picture: str | PathLike[str] | None = None,
    **sweep_options: Any,
) -> "pd.DataFrame":
    """Fit several learners to the same demonstrations and tabulate their scores.

    In an environment, each policy is scored under the true reward. Otherwise it is scored on held-out
    actions. A learner that can use unlabeled episodes gets one row without them and one with them. A learner
    that rejects the data is skipped, with a note.

    Args:
        model: A model, or an environment that has one.
        demos: The demonstrations. By default they are simulated from the environment's optimal policy.
        learners: Names, ``"module:function"`` strings, or functions of a model and demonstrations that return
            a ``Fit``. The keys of a dictionary label the rows. By default, every learner that applies.
        unlabeled: Episodes that may or may not be the expert's.
        episodes: The number of expert episodes to simulate. A sequence gives a row for each number.
        steps: The maximum length of a simulated episode. By default the environment's step limit, or 200.
        unlabeled_episodes: The number of unlabeled episodes to simulate. Half of them are the expert's, and
            the others are optimal for a random reward.
        holdout: The fraction of the demonstrators, or else of the episodes, to hold out. By default 0.2
            without a true reward, and otherwise 0.
        folds: The number of cross-validation folds, as an alternative to ``holdout``.
        test: Hold out the rows whose ``split`` column has this value, as an alternative to ``holdout``.
        by: ``"task"`` makes ``holdout`` or ``folds`` select whole tasks.
        transfer: Modified environments by name. Every learned reward is also scored in each of them.
        max_iterations: The iteration limit of every learner that has one.
        seeds: The number of consecutive seeds to average over.
        seed: The first seed.
        picture: The path of an image file in which to plot the rewards side by side.
        **sweep_options: ``workers``, ``scheduler``, ``checkpoint`` and ``callback``, as for ``sweep``.

    Returns:
        A table with a row for each learner and number of episodes, and for each held-out baseline. ``value``
        is the expected return under the true reward, and ``share`` is the normalized return (0 for the
        uniform random policy, 1 for the optimum). If the environment's model is estimated, ``real_return`` is
        the mean return in the environment itself. With several seeds, columns such as ``share_ci95`` hold the
        half-widths of 95% confidence intervals. ``attrs["runs"]`` lists the individual runs.

    Raises:
        ValueError: If ``demos`` is None and ``model`` has no true reward, if the requested split is
            impossible, or if every learner rejects the data.

    Example:
        >>> import gymnasium as gym
        >>> import irl_agents as irl
        >>> env = gym.make("TwoGoals-v0", size=8)
        >>> table = irl.compare(env, learners=["scirl", "behavior_cloning"], episodes=2, steps=20)
        >>> table["learner"].tolist()
        ['scirl', 'behavior_cloning']
    """
    import pandas as pd

    if demos is not None:
        demos, unlabeled = split_labeled(as_model(model), demos, unlabeled)
    if picture is not None:
        check_writable(picture)
    trial = Trial(
        model=model,
        demos=demos,
        unlabeled=unlabeled,
        steps=steps,
        unlabeled_episodes=checks.validate_integer("unlabeled_episodes", unlabeled_episodes, minimum=0),
        holdout=holdout,
        folds=folds,
        test=test,
        by=by,
        transfer=transfer or {},
        max_iterations=max_iterations,
    )
    result = Comparison.from_trial(
        trial, learners, np.atleast_1d(episodes).tolist(), seeds, seed, **sweep_options
    )
    if picture is not None:
        result.plot_results(picture)
    return attach_notes(pd.DataFrame(result.compute_means()), result.notes, runs=result.get_run_rows())


class _Entry(NamedTuple):
    """One learner of a comparison, with the label of its rows."""

    label: str
    learner: Learner
    uses_unlabeled: bool


@dataclass(frozen=True)
class Comparison:
    """The runs of several learners on one problem.

    ``demos`` and ``unlabeled`` belong to the plotted runs, which have the first seed and the most episodes.
    """

    trial: Trial
    runs: list[Row]
    notes: list[str]
    demos: Demonstrations
    unlabeled: Demonstrations | None

    @classmethod
    def from_trial(
        cls,
        trial: Trial,
        learners: Learners | None,
        episodes: Sequence[int],
        seeds: int,
        seed: int,
        **sweep_options: Any,
    ) -> "Comparison":
        """Run every combination of learner, number of episodes and seed."""
        episode_counts = sorted(set(episodes)) if trial.demos is None else [len(trial.demos)]
        max_episodes = episode_counts[-1]
        demos, unlabeled = trial.get_episodes(max_episodes, seed)
        trial.create_splits(demos[: episode_counts[0]], seed)  # raises before the sweep if it is impossible
        model = get_choice_model(trial.model)
        notes = []
        if learners is None and not model.lists_states and model.n_states > MAX_EXPANDED_STATES:
            learners = "max_causal_entropy"
            notes.append("The other learners copy the network for each destination; name one to run it.")

        has_checkpoint = sweep_options.get("checkpoint") is not None
        entries = {}
        for entry in _iterate_entries(learners, bool(unlabeled)):
            is_versioned = has_checkpoint and entry.learner.custom_function
            entries[f"{entry.label}#{entry.learner.version}" if is_versioned else entry.label] = entry
        seed_range = range(seed, seed + checks.validate_integer("seeds", seeds))
        context = [version("irl-suite"), _hash_trial(trial), seed, max_episodes] if has_checkpoint else None
        rows = sweep(
            PickledByValue(partial(_run_entry, trial, entries, (seed, max_episodes))),
            {"episodes": episode_counts, "learner": list(entries), "seed": seed_range},
            context=context,
            workers=sweep_options.pop("workers", None) or (-1 if seeds > 1 else 1),
            **sweep_options,
        )

        runs = [row | {"learner": entries[row["learner"]].label} for row in rows]
        errors = {run["learner"]: run[_ERROR_KEY] for run in runs if _ERROR_KEY in run}
        if len(errors) == len(entries):
            raise ValueError(next(iter(errors.values())))
        notes += [f"{label} was skipped. {message}" for label, message in errors.items()]
        if unlabeled:
            labels = [entry.label for entry in entries.values() if entry.uses_unlabeled]
            names = " and ".join(label for label in labels if label not in errors)
            notes.append(f"The unlabeled episodes are used by {names or 'none of these learners'}.")
        if seeds > 1:
            notes.append(f"Means over {seeds} seeds, with 95% intervals. The figure shows seed {seed}.")
        return cls(trial, [run for run in runs if run["learner"] not in errors], notes, demos, unlabeled)

    def get_run_rows(self) -> list[Row]:
        """Return the runs without their plot data."""
        return [{key: value for key, value in run.items() if key != _PLOT_KEY} for run in self.runs]

    def compute_means(self) -> list[Row]:
        """Return a row for each learner and number of episodes, and then one for each held-out baseline."""
        groups: dict[tuple[str, int], dict[int, Row]] = {}
        baselines: dict[tuple[str, int], dict[int, Row]] = {}
        for run in self.runs:
            metrics = {
                key: value for key, value in run.items() if isinstance(value, int | float) and key != "seed"
            }
            for index, (name, scores) in enumerate(run.get("held_out", {}).get("scores", {}).items()):
                held_out = {f"held_out_{key}": value for key, value in scores.items() if value is not None}
                if index == 0:  # the first predictor is the learner
                    metrics |= held_out
                else:
                    baselines.setdefault((name, run["episodes"]), {})[run["seed"]] = held_out
            groups.setdefault((run["learner"], run["episodes"]), {})[run["seed"]] = metrics
        return [_average_runs(*key, list(by_seed.values())) for key, by_seed in (groups | baselines).items()]

    def plot_results(self, path: str | PathLike[str]) -> None:
        """Save a figure with a panel for each learner."""
        # These imports are local because workers do not need matplotlib.
        from irl_agents.evaluation.figures import save_figure
        from irl_agents.plots.panel import Panel

        model = as_model(self.trial.model)
        results = []
        for run in self.runs:
            if _PLOT_KEY not in run:
                continue
            plot_data = run[_PLOT_KEY]
            arrays: dict[str, Any] = {
                name: None if plot_data[name] is None else np.array(plot_data[name])
                for name in ("policy", "reward", "weights")
            }
            if arrays["weights"] is not None and arrays["policy"] is not None:
                arrays["reward"] = model.reward(arrays["weights"])
            panel = Panel(run["learner"], **arrays)
            results.append((panel, plot_data["history"], plot_data["description"], run))
        save_figure(path, self.trial, append_unlabeled(model, self.demos, self.unlabeled), results)


def _label_learners(learners: Learners) -> dict[str, Learner]:
    """Return the learners by row label. Different learners of the same name are numbered."""
    if isinstance(learners, Mapping):
        return {str(label): Learner.from_specification(learner) for label, learner in learners.items()}
    specifications = [learners] if isinstance(learners, str) or callable(learners) else learners
    by_label: dict[str, Learner] = {}
    for learner in dict.fromkeys(map(Learner.from_specification, specifications)):
        label = f"{learner.name} ({len(by_label) + 1})" if learner.name in by_label else learner.name
        by_label[label] = learner
    return by_label


def _iterate_entries(learners: Learners | None, has_unlabeled: bool) -> Iterator[_Entry]:
    """Yield an entry for each learner, and a second one if it can use the unlabeled episodes."""
    if learners is None:
        learners = [name for name in LEARNERS if has_unlabeled or name != "ssirl"]
    by_label = _label_learners(learners)
    if not by_label:
        raise ValueError(f"learners={learners!r} contains no learner to compare.")
    for label, learner in by_label.items():
        uses_unlabeled = has_unlabeled and "unlabeled" in learner.parameters
        if uses_unlabeled and learner == Learner("ssirl"):  # without unlabeled episodes it equals max_margin
            yield _Entry(label, learner, True)
            continue
        yield _Entry(label, learner, False)
        if uses_unlabeled:
            yield _Entry(label + UNLABELED_SUFFIX, learner, True)


def _run_entry(
    trial: Trial,
    entries: Mapping[str, _Entry],
    plotted_run: tuple[int, int],
    seed: int,
    learner: str,
    episodes: int,
) -> Row:
    """Return the scores of one run. A ``ValueError`` is returned as a row, so that the sweep continues."""
    demos, unlabeled = trial.get_episodes(episodes, seed)
    entry = entries[learner]
    if not entry.uses_unlabeled:
        unlabeled = None
    try:
        fit, row = trial.run_learner(entry.learner, demos, unlabeled, seed)
    except ValueError as error:
        return {_ERROR_KEY: str(error)}
    if (seed, episodes) == plotted_run:
        row[_PLOT_KEY] = {
            "policy": fit.single_policy,
            "weights": fit.weights,
            "reward": fit.reward if fit.weights is None else None,
            "history": fit.history,
            "description": fit.policy_description,
        }
    return row | {"unlabeled": len(unlabeled) if unlabeled else 0}


def _average_runs(learner: str, episodes: int, runs: list[Row]) -> Row:
    row: Row = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
    if len(runs) > 1:
        interval_keys = [
            key for key in row if key.startswith(_INTERVAL_PREFIXES) and not key.endswith("_ci95")
        ]
        row |= {f"{key}_ci95": compute_half_width([run[key] for run in runs]) for key in interval_keys}
    counts = {"episodes": episodes, "unlabeled": int(row.get("unlabeled", 0))}
    # The first ``counts`` sets the column order, and the second replaces the float means by integers.
    return {"learner": learner} | counts | row | counts | {"converged": row.get("converged", 1) == 1}


def _hash_trial(trial: Trial) -> str:
    """Hash all inputs of a run by content, because a file or an environment can change under one name."""
    parts: list[object] = [list(trial.transfer)]
    models = (trial.model, *trial.transfer.values())
    for model in models:
        env = world_of(model)
        for mdp in get_choice_model(model).get_defining_mdps():
            parts += [mdp.discount, mdp.initial, mdp.terminal, mdp.allowed, env and env.true_reward]
            parts += [getattr(getattr(model, "spec", None), "max_episode_steps", None), mdp.samples]
            for matrix in (mdp.transitions, mdp.feature_map.matrix):
                parts += [matrix.data, matrix.indices, matrix.indptr]
    for demos in filter(None, (trial.demos, trial.unlabeled)):
        parts += [demos.states, demos.actions, demos.offsets, demos.terminated]
        parts += [demos.performers.tolist(), demos.splits.tolist(), demos.tasks.tolist()]
    hashed_fields = ("model", "demos", "unlabeled", "transfer")
    parts += [getattr(trial, field.name) for field in fields(trial) if field.name not in hashed_fields]
    if any(map(is_estimated_environment, models)):
        parts.append(REAL_EPISODE_COUNT)
    digest = hashlib.sha256()
    for part in parts:
        digest.update(
            np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode()
        )
    return digest.hexdigest()
