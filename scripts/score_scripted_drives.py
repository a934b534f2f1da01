"""Score every learner on three scripted episodes that end on arrival at goal A.

A script sends key events to the recorder, so these are not human demonstrations.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

import irl_agents as irl
from irl_agents.recorder.pacing import REPEATS_PER_SECOND, KeyPacer
from irl_agents.recorder.recorder import Recorder
from irl_agents.recorder.recording_file import RecordingFile
from irl_agents.solvers.policies import Policy
from irl_envs.drawing.window import pygame
from irl_envs.keys import assign_keys
from irl_envs.worlds.two_goals import TwoGoals

BRIDGE_ROW = 32
FAR_BANK_COLUMN = 42
GOAL_CENTERS = {"A": (4, 60), "B": (60, 60)}
LEARNERS = ("max_margin", "projection", "ssirl", "scirl", "max_causal_entropy", "behavior_cloning")


def choose_key(row: int, column: int, goal: str) -> int:
    """Return the key that follows the bridge across the river, and then reduces the larger goal offset."""
    if column < FAR_BANK_COLUMN:
        row_offset = BRIDGE_ROW - row
        column_offset = 3
    else:
        row_offset = GOAL_CENTERS[goal][0] - row
        column_offset = GOAL_CENTERS[goal][1] - column
    if abs(row_offset) > abs(column_offset):
        return pygame.K_DOWN if row_offset > 0 else pygame.K_UP
    return pygame.K_RIGHT if column_offset > 0 else pygame.K_LEFT


def record_scripted_episodes(env: TwoGoals, path: Path, goals: str, seed: int, labelled: bool = True) -> None:
    """Append one episode to ``path`` for each letter of ``goals``."""
    recording_file = RecordingFile(path, env.mdp)
    pacer = KeyPacer(REPEATS_PER_SECOND)
    recorder = Recorder(
        env,
        recording_file,
        pacer,
        action_keys=assign_keys(env.mdp.action_names),
        step_limit=None,
        performer="script",
        labelled=labelled,
        seed=seed,
    )
    for goal in goals:
        key = None
        while key != pygame.K_RETURN:
            row, column = env.coordinates(recorder.episode.states[-1])
            has_arrived = env.terrain[row // env.cell_size, column // env.cell_size] == goal
            key = pygame.K_RETURN if has_arrived else choose_key(row, column, goal)
            for event_type in (pygame.KEYDOWN, pygame.KEYUP):
                recorder.handle_event(pygame.Event(event_type, key=key))


def compute_value_fraction(env: TwoGoals, behavior: Policy | irl.Demonstrations) -> float:
    """Return the value of ``behavior`` as a fraction of the optimal value."""
    optimal_value = env.mdp.initial @ irl.solve(env, env.true_reward).values
    return irl.feature_expectations(env, behavior) @ env.true_weights / optimal_value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    env = TwoGoals()
    percentages: dict[str, list[float]] = {}
    for seed in range(parser.parse_args().seeds):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "episodes.csv"
            record_scripted_episodes(env, path, "AAA", seed)
            labeled_demos = irl.Demonstrations.read_csv(path)
            record_scripted_episodes(env, path, "AAABBB", seed, labelled=False)
            pooled_demos = irl.Demonstrations.read_csv(path)
        behaviors: dict[str, irl.Demonstrations | Policy] = {"The drives themselves": labeled_demos}
        behaviors |= {f"`{name}`": getattr(irl, name)(env, labeled_demos).policy for name in LEARNERS}
        behaviors["`ssirl` with six unlabeled drives"] = irl.ssirl(env, pooled_demos).policy
        for name, behavior in behaviors.items():
            percentages.setdefault(name, []).append(100 * compute_value_fraction(env, behavior))

    print("| Learner | Mean, % of the optimum | 95% interval | Worst seed |\n|---|---|---|---|")
    for name, values in percentages.items():
        mean = np.mean(values)
        half_width = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
        interval = f"{mean - half_width:.0f} to {mean + half_width:.0f}"
        print(f"| {name} | {mean:.0f} | {interval} | {min(values):.0f} |")


if __name__ == "__main__":
    main()
