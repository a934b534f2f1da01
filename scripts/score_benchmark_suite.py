"""Score every learner, with its defaults, on every family of environments in the benchmark suite."""

import pandas as pd
from families import EXPERTS, FAMILIES, draw_problem
from study import Study, format_interval, print_means

import irl_agents as irl

DEFAULT_LEARNER = "max_causal_entropy"
LEARNERS = [DEFAULT_LEARNER, "scirl", "max_margin", "projection", "behavior_cloning"]
OPTIMAL_POLICY_COLUMN = "its reward's optimal policy"
EPISODIC_FAMILIES = ["deterministic lakes", "lakes, 0.8 success", "slippery lakes", "lava mazes", "Taxi"]
FEW_EPISODES = 1
DEFAULT_EPISODES = 10
MANY_EPISODES = 100


def score_learner(seed: int, family: str, expert: str, episodes: int, learner: str) -> dict[str, float]:
    """Return the normalized return, which is 0 for the uniform policy and 1 for the optimal one."""
    env, demos = draw_problem(family, expert, episodes, seed)
    scorer = irl.Yardstick(env, env.true_reward)
    fit = getattr(irl, learner)(env, demos)
    row = {learner: scorer.share(scorer.value(fit.policy))}
    if learner == DEFAULT_LEARNER:
        row[OPTIMAL_POLICY_COLUMN] = scorer.share(scorer.value(irl.solve(env, fit.reward).policy))
    return row


def print_worst_families(table: pd.DataFrame) -> None:
    print("\nThe mean over the families, and the worst family\n")
    print(f"| expert | episodes | {' | '.join(LEARNERS)} |")
    print("|---" * (2 + len(LEARNERS)) + "|")
    for (expert, episodes), group in table.groupby(["expert", "episodes"], sort=False):
        cells = []
        for learner in LEARNERS:
            by_family = group.groupby("family")[learner].mean()
            mean = format_interval(group.groupby("seed")[learner].mean(), 2)
            cells.append(f"{mean}; {by_family.min():.2f}, {by_family.idxmin()}")
        print(f"| {expert} | {episodes} | {' | '.join(cells)} |")


def main() -> None:
    study = Study("gauntlet", __doc__, seeds=10, first_seed=20_000)
    families = list(FAMILIES)[-2:] if study.quick else list(FAMILIES)
    grid = {"family": families, "learner": LEARNERS}
    runs = [study.run_grid("usual", score_learner, expert=EXPERTS, episodes=[DEFAULT_EPISODES], **grid)]
    if not study.quick:
        runs.append(
            study.run_grid(
                "few-and-many",
                score_learner,
                expert=EXPERTS[:1],
                episodes=[FEW_EPISODES, MANY_EPISODES],
                **grid,
            )
        )
    keys = ["expert", "episodes", "family", "seed"]
    table = pd.concat(runs).groupby(keys, sort=False).first().reset_index()
    default_rows = table[(table["expert"] == "optimal") & (table["episodes"] == DEFAULT_EPISODES)]
    print_means(
        f"{DEFAULT_EPISODES} optimal episodes",
        default_rows,
        ["family"],
        dict.fromkeys([DEFAULT_LEARNER, OPTIMAL_POLICY_COLUMN, *LEARNERS[1:]], 2),
    )
    print_worst_families(table)
    # Scores vary more on episodic environments, and the default learner is fast enough for 10x the maps.
    study.seeds = range(study.seeds.start, study.seeds.start + len(study.seeds) * (1 if study.quick else 10))
    episodic_rows = study.run_grid(
        "endings",
        score_learner,
        family=EPISODIC_FAMILIES[: 1 if study.quick else None],
        expert=EXPERTS[:1],
        episodes=[FEW_EPISODES, DEFAULT_EPISODES],
        learner=[DEFAULT_LEARNER],
    )
    print_means(
        f"Episodic environments, {len(study.seeds)} maps",
        episodic_rows,
        ["episodes", "family"],
        {DEFAULT_LEARNER: 3, OPTIMAL_POLICY_COLUMN: 3},
    )
    study.print_summary()


if __name__ == "__main__":
    main()
