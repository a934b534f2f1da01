"""Score every learner on the built-in environments, and measure the effect of unlabeled episodes."""

from typing import Any

import gymnasium as gym
from families import EXPERTS
from study import Study, print_means
from unlabeled_problems import PAPER_ITERATIONS, UnlabeledProblem, create_small_problem

import irl_agents as irl

LEARNERS = ["max_causal_entropy", "scirl", "max_margin", "projection", "behavior_cloning"]
SAMPLES = {  # environment, episodes, steps, and the probability of a random action
    "gridworld, 1 episode": ("Gridworld", 1, 500, 0.0),
    "gridworld, 10 episodes": ("Gridworld", 10, 500, 0.0),
    "gridworld, 10 noisy episodes": ("Gridworld", 10, 500, 0.2),
    "gridworld, 100 episodes": ("Gridworld", 100, 500, 0.0),
    "two goals, 1 episode": ("TwoGoals", 1, 500, 0.0),
    "two goals, 10 episodes": ("TwoGoals", 10, 500, 0.0),
    "highway, 100 transitions": ("Highway", 10, 10, 0.0),
    "highway, 400 transitions": ("Highway", 20, 20, 0.0),
}
POOLING_COLUMNS = {"labeled only": 3, "with unlabeled": 3, "change": 3, "others pooled": 1}
SMALL_FAMILIES = ["deterministic lakes", "lava mazes", "indicators", "dense, episodic", "per action, masks"]


def score_labeled(seed: int, data: str) -> dict[str, float]:
    """Return each learner's regret: absolute on the highway, otherwise as a fraction of the optimal value."""
    name, episodes, steps, noise = SAMPLES[data]
    options: dict[str, Any] = {"world_seed": seed} if name == "Gridworld" else {}
    env: Any = gym.make(f"irl_envs:{name}-v0", **options).unwrapped
    scorer = irl.Yardstick(env, env.true_reward)
    policy = noise * irl.uniform_policy(env.mdp)
    policy[range(len(policy)), scorer.expert] += 1 - noise
    demos = irl.rollout(env, policy, episodes=episodes, steps=steps, seed=seed)
    regret_scale = 1 if name == "Highway" else scorer.optimal
    values = {learner: scorer.value(getattr(irl, learner)(env, demos).policy) for learner in LEARNERS}
    return {learner: (scorer.optimal - value) / regret_scale for learner, value in values.items()}


def score_pooling(seed: int, setting: str, experts: int) -> dict[str, float]:
    """Return the regret with one labeled and 50 unlabeled episodes, of which ``experts`` are the expert's."""
    problem = UnlabeledProblem(setting, seed)
    env = problem.env
    unlabeled = problem.sample_unlabeled(experts, 50 - experts)
    labeled_fit, fit = (
        irl.max_causal_entropy(env, problem.labeled, other_demos) for other_demos in (None, unlabeled)
    )
    row = _create_pooling_row(fit, experts, 1 - problem.score_fit(labeled_fit), 1 - problem.score_fit(fit))
    if experts:
        row["ssirl"] = 1 - problem.score_fit(irl.ssirl(env, problem.labeled, unlabeled, seed=seed))
    return row


def score_small_pooling(seed: int, family: str, experts: int) -> dict[str, float]:
    """Return the normalized regret of pooling on the benchmark suite. The seed selects the expert type."""
    env, expert_demos, other_demos = create_small_problem(family, EXPERTS[seed % len(EXPERTS)], seed)
    scorer = irl.Yardstick(env, env.true_reward)
    value_range = scorer.optimal - scorer.value(irl.uniform_policy(env.mdp))
    fits = [
        irl.max_causal_entropy(env, expert_demos[:1], unlabeled)
        for unlabeled in (None, expert_demos[1 : 1 + experts] + other_demos[experts:])
    ]
    labeled_regret, pooled_regret = (
        (scorer.optimal - scorer.value(fit.policy)) / value_range for fit in fits
    )
    return _create_pooling_row(fits[1], experts, labeled_regret, pooled_regret)


def _create_pooling_row(
    fit: irl.Fit, experts: int, labeled_regret: float, pooled_regret: float
) -> dict[str, float]:
    assert fit.unlabeled_weights is not None
    return {
        "labeled only": labeled_regret,
        "with unlabeled": pooled_regret,
        "change": pooled_regret - labeled_regret,
        "experts pooled": fit.unlabeled_weights[:experts].sum(),
        "others pooled": fit.unlabeled_weights[experts:].sum(),
    }


def run_pooling_study(study: Study) -> None:
    settings = ["to B"] if study.quick else [*PAPER_ITERATIONS, "through the river"]
    diverse_settings = [] if study.quick else ["many rewards", "random walks"]
    with_experts = study.run_grid("with-experts", score_pooling, setting=settings, experts=[25])
    without_experts = study.run_grid(
        "without-experts", score_pooling, setting=settings + diverse_settings, experts=[0]
    )
    small_environments = study.run_grid(
        "small-worlds",
        score_small_pooling,
        family=SMALL_FAMILIES[:1] if study.quick else SMALL_FAMILIES,
        experts=[25, 0],
    )
    columns = POOLING_COLUMNS | {"experts pooled": 1}
    print_means("25 experts among 50 unlabeled", with_experts, ["setting"], {"ssirl": 3} | columns)
    print_means("No expert among 50 unlabeled", without_experts, ["setting"], POOLING_COLUMNS)
    print_means("Small environments", small_environments, ["family", "experts"], columns)


def main() -> None:
    study = Study("learners", __doc__, seeds=60, first_seed=20_000, parts=["labelled", "pooling"])
    if "labelled" in study.parts:
        table = study.run_grid(
            "labelled", score_labeled, data=list(SAMPLES)[-2:] if study.quick else list(SAMPLES)
        )
        print_means("Regret", table, ["data"], dict.fromkeys(LEARNERS, 3))
    if "pooling" in study.parts:
        run_pooling_study(study)
    study.print_summary()


if __name__ == "__main__":
    main()
