"""Compare the normalized returns of the non-linear and the linear reward learner."""

from typing import Any

import gymnasium as gym
import numpy as np
from study import Study, print_means

import irl_agents as irl

LEARNERS = ("max_causal_entropy", "nonlinear_reward")
SAMPLES = {  # environment, episodes, steps
    "Objectworld, four new maps, 256 episodes": ("Objectworld", 256, 8),
    "Objectworld, four new maps, 32 episodes": ("Objectworld", 32, 8),
    "Highway, 400 transitions": ("Highway", 20, 20),
    "Gridworld, 10 episodes": ("Gridworld", 10, 500),
    "Two goals, 10 episodes": ("TwoGoals", 10, 500),
}


def create_scorer(name: str, seed: int) -> irl.Yardstick:
    options: dict[str, Any] = {"world_seed": seed} if name in ("Objectworld", "Gridworld") else {}
    env: Any = gym.make(f"irl_envs:{name}-v0", **options).unwrapped
    return irl.Yardstick(env, env.true_reward)


def score_learners(seed: int, data: str) -> dict[str, float]:
    name, episodes, steps = SAMPLES[data]
    source = create_scorer(name, seed)
    demos = irl.rollout(source.mdp, source.expert, episodes=episodes, steps=steps, seed=seed)
    targets = (
        [create_scorer(name, 10 * seed + index) for index in range(4)] if name == "Objectworld" else [source]
    )
    fits = {learner: getattr(irl, learner)(source.mdp, demos) for learner in LEARNERS}
    row = {
        learner: float(
            np.mean([target.share(target.value(fit.transfer(target.mdp).policy)) for target in targets])
        )
        for learner, fit in fits.items()
    }
    return row | {"difference": row[LEARNERS[1]] - row[LEARNERS[0]]}


def main() -> None:
    study = Study("nonlinear", __doc__, seeds=30, first_seed=20_000)
    table = study.run_grid("shares", score_learners, data=list(SAMPLES)[: 1 if study.quick else None])
    print_means("Normalized return", table, ["data"], dict.fromkeys([*LEARNERS, "difference"], 3))
    study.print_summary()


if __name__ == "__main__":
    main()
