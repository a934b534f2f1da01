"""Measure the coverage of 95% confidence intervals for weights and for counterfactuals."""

import warnings
from collections.abc import Callable
from functools import partial, reduce
from operator import add

import numpy as np
from families import create_random_env
from study import Study, print_means

import irl_agents as irl
from irl_envs import TabularMDP

Sample = tuple[TabularMDP, irl.Demonstrations, np.ndarray]
COVARIANCE_TYPES = ("robust", "information")


def simulate_soft_expert(
    mdp: TabularMDP, weights: np.ndarray, rng: np.random.Generator, **rollout_options: object
) -> irl.Demonstrations:
    return irl.rollout(mdp, irl.soft_solve(mdp, mdp.reward(weights)).policy, seed=rng, **rollout_options)  # type: ignore[arg-type]


def create_random_mdp(rng: np.random.Generator, *shape: int, n_states: int = 40) -> TabularMDP:
    mdp = create_random_env(rng, "indicator", 0.9, n_states=n_states).mdp
    return mdp.replace(features=rng.normal(size=(n_states, *shape))) if shape else mdp


def sample_known_dynamics(rng: np.random.Generator) -> Sample:
    mdp = create_random_mdp(rng, 4)
    weights = rng.normal(size=4)
    return mdp, simulate_soft_expert(mdp, weights, rng, episodes=30, steps=20), weights


def sample_estimated_dynamics(rng: np.random.Generator) -> Sample:
    mdp = create_random_mdp(rng, 4, n_states=20)
    weights = 0.6 * rng.normal(size=4)
    return _estimate_dynamics(mdp, simulate_soft_expert(mdp, weights, rng, episodes=300, steps=20), weights)


def sample_diffuse_dynamics(rng: np.random.Generator, concentration: float) -> Sample:
    """Sample about 40 steps per pair. A higher ``concentration`` makes the pairs' transitions more alike."""
    transitions = rng.dirichlet(np.full(30, concentration), (30, 3))
    mdp = TabularMDP(transitions, discount=0.9, features=rng.normal(size=(30, 3)))
    weights = rng.normal(size=3)
    return _estimate_dynamics(mdp, simulate_soft_expert(mdp, weights, rng, episodes=120, steps=30), weights)


def _estimate_dynamics(mdp: TabularMDP, demos: irl.Demonstrations, weights: np.ndarray) -> Sample:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a few state-action pairs are never observed
        estimated = irl.estimate_model(demos, discount=0.9, unseen="forbid")
    return estimated.replace(features=mdp.features[list(map(int, estimated.state_names))]), demos, weights


def sample_heterogeneous_demonstrators(rng: np.random.Generator, demonstrator_count: int) -> Sample:
    """Sample demonstrators with random weights. The true weights are the best fit to 1,000 more of them."""
    mdp = create_random_mdp(rng, 4, 3, n_states=12).replace(discount=0)
    mean_weights = 0.5 * rng.normal(size=3)
    deviations = np.array([0.8, 0.4, 0]) * rng.normal(size=(demonstrator_count + 1000, 3))
    individual_weights = mean_weights + deviations
    individual_demos = (
        simulate_soft_expert(mdp, weights, rng, episodes=3, steps=20, performer=f"person {index}")
        for index, weights in enumerate(individual_weights[:demonstrator_count])
    )
    return (
        mdp,
        reduce(add, individual_demos),
        _fit_population_weights(mdp, individual_weights[demonstrator_count:]),
    )


def sample_few_decisions(rng: np.random.Generator, weight_scale: float) -> Sample:
    mdp = create_random_mdp(rng, 4, 15)
    weights = weight_scale * rng.normal(size=15)
    return mdp, simulate_soft_expert(mdp, weights, rng, episodes=5, steps=10), weights


def sample_large_rewards(rng: np.random.Generator, weight_scale: float) -> Sample:
    mdp = create_random_mdp(rng)
    weights = weight_scale * rng.normal(size=40)
    return mdp, simulate_soft_expert(mdp, weights, rng, episodes=100, steps=20), weights


SETTINGS: dict[str, Callable[[np.random.Generator], Sample]] = {
    "known dynamics": sample_known_dynamics,
    "estimated dynamics": sample_estimated_dynamics,
    "estimated dynamics, several successors": partial(sample_diffuse_dynamics, concentration=0.1),
    "estimated dynamics, all states successors": partial(sample_diffuse_dynamics, concentration=1),
    "10 heterogeneous demonstrators": partial(sample_heterogeneous_demonstrators, demonstrator_count=10),
    "100 heterogeneous demonstrators": partial(sample_heterogeneous_demonstrators, demonstrator_count=100),
    "15 features, 50 decisions, weak weights": partial(sample_few_decisions, weight_scale=0.3),
    "15 features, 50 decisions, strong weights": partial(sample_few_decisions, weight_scale=1),
    "one weight per state, weight scale 2": partial(sample_large_rewards, weight_scale=2),
    "one weight per state, weight scale 5": partial(sample_large_rewards, weight_scale=5),
}


def score_coverage(seed: int, setting: str) -> dict[str, float]:
    """Return the coverage, in percent of the weights that have a finite interval."""
    mdp, demos, true_values = SETTINGS[setting](np.random.default_rng(seed))
    row = {}
    for covariance_type in COVARIANCE_TYPES:
        fit = irl.max_causal_entropy(mdp, demos, errors=covariance_type)
        errors = fit.weights - true_values
        if fit.from_level.any():
            errors -= errors[fit.from_level].mean()
        finite_mask = np.isfinite(fit.standard_errors)
        row[covariance_type] = 100 * np.mean(
            (np.abs(errors) <= fit.critical_value * fit.standard_errors)[finite_mask]
        )
    return row


def score_counterfactual(seed: int, setting: str) -> dict[str, float]:
    """Return the coverage, in percent, of each statistic when the first weight is doubled."""
    rng = np.random.default_rng(seed)
    mdp = create_random_mdp(rng, 4, n_states=10)
    weights = 0.6 * rng.normal(size=4)
    if setting == "estimated dynamics, all states successors":
        mdp = mdp.replace(transitions=rng.dirichlet(np.ones(10), mdp.allowed.shape))
    demos = simulate_soft_expert(mdp, weights, rng, episodes=100, steps=20)
    model = mdp if setting == "known dynamics" else _estimate_dynamics(mdp, demos, weights)[0]
    result = irl.counterfactual(irl.max_causal_entropy(model, demos), scale={0: 2}, draws=100, seed=seed)
    initial = np.bincount(demos.states[demos.offsets[:-1]], minlength=mdp.n_states) / len(demos)
    before, after = (
        _compute_statistics(mdp, stage_weights, initial)
        for stage_weights in (weights, weights * [2, 1, 1, 1])
    )
    row = {}
    for quantity in ("action", "visits", "value"):
        table = result.table.loc[quantity]
        indices = slice(None) if quantity == "value" else table.index.astype(int)
        true_values_by_stage = {"after": after[quantity], "change": after[quantity] - before[quantity]}
        for stage, true_values in true_values_by_stage.items():
            low, high = table[[f"{stage}_low_95", f"{stage}_high_95"]].to_numpy().T
            row[f"{quantity}, {stage}"] = 100 * np.mean(
                (low <= true_values[indices]) & (true_values[indices] <= high)
            )
    return row


def _compute_statistics(mdp: TabularMDP, weights: np.ndarray, initial: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the true statistics with dense matrices and value iteration, independently of the library."""
    transitions = mdp.transitions.toarray().reshape(*mdp.allowed.shape, -1)
    reward = mdp.features @ weights
    values = np.zeros(mdp.n_states)
    for _ in range(300):
        q_values = reward[:, None] + mdp.discount * transitions @ values
        values = np.logaddexp.reduce(q_values, axis=1)
    policy = np.exp(q_values - values[:, None])
    chain = np.einsum("sa,sat->st", policy, transitions)
    visits = initial @ np.linalg.matrix_power(chain, 2**14)
    returns = np.linalg.solve(np.eye(mdp.n_states) - mdp.discount * chain, reward)
    return {"action": visits @ policy, "visits": visits, "value": np.array([returns, values]) @ initial}


def _fit_population_weights(mdp: TabularMDP, individual_weights: np.ndarray) -> np.ndarray:
    """Return the maximum likelihood weights for the population's expected choices, at discount 0."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax, softmax

    policies = softmax(np.einsum("sak,pk->psa", mdp.features, individual_weights), axis=2)
    transitions = mdp.transitions.toarray()
    state_distributions = np.tile(mdp.initial, (len(individual_weights), 1))
    counts = 0
    for _ in range(20):
        pair_distributions = state_distributions[:, :, None] * policies
        counts = counts + pair_distributions.mean(axis=0)
        state_distributions = pair_distributions.reshape(len(individual_weights), -1) @ transitions
    return minimize(
        lambda weights: -(counts * log_softmax(mdp.features @ weights, axis=1)).sum(), individual_weights[0]
    ).x


def main() -> None:
    study = Study("intervals", __doc__, seeds=200, first_seed=20_000, parts=["weights", "counterfactual"])
    if "weights" in study.parts:
        table = study.run_grid(
            "coverage", score_coverage, setting=list(SETTINGS)[:5] if study.quick else list(SETTINGS)
        )
        print_means(
            "Coverage of 95% intervals, in percent", table, ["setting"], dict.fromkeys(COVARIANCE_TYPES, 1)
        )
    if "counterfactual" in study.parts:
        settings = ["known dynamics", "estimated dynamics", "estimated dynamics, all states successors"]
        table = study.run_grid(
            "counterfactual", score_counterfactual, setting=settings[: 1 if study.quick else None]
        )
        print_means("Coverage of counterfactuals", table, ["setting"], dict.fromkeys(table.columns[-6:], 1))
    study.print_summary()


if __name__ == "__main__":
    main()
