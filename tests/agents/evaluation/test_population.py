"""Every prediction agrees with a Monte Carlo simulation of the fitted population."""

from collections import Counter
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings, strategies

import irl_agents as irl
from irl_agents.models.tabular import get_choice_model
from irl_agents.results.mixture import MixtureFit, SwitchingFit
from irl_envs import TabularMDP

EPISODE_COUNT = 4000
MAX_STEPS = 150
MAX_Z_SCORE = 5
FIT_TYPES = ["single", "mixture", "switching"]

quick_settings = settings(max_examples=2, derandomize=True, phases=[Phase.generate])
seeds = strategies.integers(0, 2**32 - 1)


def create_mdp(seed):
    """Return a model of five states in which each step has some probability of reaching the last one."""
    rng = np.random.default_rng(seed)
    transitions = 0.85 * rng.dirichlet(np.full(5, 0.5), (5, 2))
    transitions[..., -1] += 0.15
    features = rng.normal(size=(5, 2, 2))
    return TabularMDP(transitions, discount=0.9, features=features, terminal=np.arange(5) == 4)


def create_network():
    rows = ["oa", "ob", "ab", "ba", "ac", "bc", "ad", "cd", "dc"]
    links = pd.DataFrame([list(row) for row in rows], columns=["state", "next_state"])
    links["km"] = [1, 1.5, 1, 1, 2, 1, 3, 1, 1.5]
    links["toll"] = [0, 1, 0, 0.5, 0, 1, 0.5, 0, 0]
    trips = irl.Demonstrations.from_arrays([list(route) for route in ["oad", "obcd", "oabc", "bac", "oacd"]])
    return irl.route_network(links, trips), trips


@cache
def create_problem(model_type):
    """Return a model, episodes whose first states are far from its own distribution, and their fit."""
    if model_type == "routes":
        model, demos = create_network()
    else:
        model = {
            "tabular": lambda: create_mdp(0),
            "tasks": lambda: irl.Tasks({"a": create_mdp(0), "b": create_mdp(1)}),
            "horizon": lambda: irl.with_clock(create_mdp(0), 4),
            "memory": lambda: irl.with_memory(create_mdp(0)),
        }[model_type]()
        mdp = model.mdp
        initial = np.zeros(mdp.n_states)
        initial[[0, 6 if model_type == "tasks" else 2]] = 0.85, 0.15
        policy = irl.soft_solve(mdp, mdp.reward(np.ones(mdp.n_features))).policy
        demos = irl.rollout(model, policy, episodes=20, steps=20, seed=0, initial=initial)
    return model, demos, irl.max_causal_entropy(model, demos, l2=1)


def create_fit(model_type, fit_type, rng):
    """Return a fit of this type with random parameters, and no covariance."""
    model, _, template = create_problem(model_type)
    components = []
    for _ in range(1 if fit_type == "single" else 2):
        weights = rng.normal(0, 1.5, template.weights.size)
        if model_type == "routes":
            weights = -np.abs(weights) - [0.8, 0]
        lapse_rate = rng.choice([0, 0.3]).item()
        component = template.replace(weights=weights, lapse_rate=lapse_rate).transfer(model)
        components.append(component.replace(initial_counts=template.initial_counts, covariance=None))
    if fit_type == "single":
        return components[0]
    mixing_weights = rng.dirichlet([3, 3])
    if fit_type == "mixture":
        return MixtureFit.from_components(model, components, shares=mixing_weights)
    states = np.arange(0, model.n_states, 2)
    return SwitchingFit.from_components(
        model,
        components,
        shares=np.full(2, 0.5),
        first=mixing_weights,
        switching=rng.dirichlet([1, 1], 2),
        switching_states=states,
        switching_by_state=rng.dirichlet([1, 1], (states.size, 2)),
    )


def draw_categories(probabilities, rng):
    return (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(probabilities), 1))).sum(axis=1)


def simulate_population(fit, model, demos, scale, rng):
    """Return the counts (E, S, A) and the discounted returns (E, 2) of episodes, the second with entropy."""
    mdp = model.mdp
    components = fit.components or [fit]
    transitions = mdp.transitions.toarray().reshape(mdp.n_states, mdp.n_actions, -1)
    rewards = np.array([mdp.reward(scale * component.weights) for component in components])
    soft_policies = np.array([irl.soft_solve(mdp, reward).policy for reward in rewards])
    lapse_rates = np.array([component.lapse_rate for component in components])[:, None, None]
    policies = (1 - lapse_rates) * soft_policies + lapse_rates * irl.uniform_policy(mdp)
    switching = np.tile(np.eye(len(components)), (mdp.n_states, 1, 1))
    initial_weights = np.ones(1) if fit.shares is None else fit.shares
    if fit.switching is not None:
        initial_weights = fit.first
        switching[:] = fit.switching
        switching[fit.switching_states] = fit.switching_by_state

    encoded = get_choice_model(model).encode(demos)
    states = rng.choice(encoded.states[encoded.offsets[:-1]], EPISODE_COUNT)
    component_indices = rng.choice(len(initial_weights), EPISODE_COUNT, p=initial_weights)
    episodes = np.arange(EPISODE_COUNT)
    counts = np.zeros((EPISODE_COUNT, *mdp.allowed.shape))
    returns = np.zeros((EPISODE_COUNT, 2))
    for step in range(MAX_STEPS):
        running_mask = ~mdp.terminal[states]
        episodes = episodes[running_mask]
        states = states[running_mask]
        component_indices = component_indices[running_mask]
        actions = draw_categories(policies[component_indices, states], rng)
        counts[episodes, states, actions] += 1
        step_rewards = rewards[component_indices, states, actions]
        surprisals = -np.log(soft_policies[component_indices, states, actions])
        returns[episodes] += mdp.discount**step * np.column_stack([step_rewards, step_rewards + surprisals])
        states = draw_categories(transitions[states, actions], rng)
        component_indices = draw_categories(switching[states, component_indices], rng)
    assert not episodes.size
    return counts, returns


def assert_mean_matches(actual, samples, sample_count=np.inf):
    """Assert that ``actual``, itself a mean of ``sample_count`` episodes, is the mean of ``samples``."""
    errors = np.sqrt((samples.var(axis=0) + 1 / len(samples)) * (1 / len(samples) + 1 / sample_count))
    assert np.abs((np.asarray(actual) - samples.mean(axis=0)) / errors).max() < MAX_Z_SCORE


def assert_totals_match(result, stage, fit, mdp, counts, returns):
    features = counts.reshape(len(counts), -1) @ mdp.feature_map.matrix
    assert_mean_matches(result.features[stage], features)
    assert_mean_matches(result.value.loc["reward", stage], returns[:, 0])
    if not any(component.lapse_rate for component in fit.components or [fit]):
        assert_mean_matches(result.value.loc["with choice", stage], returns[:, 1])


@pytest.mark.parametrize(
    ("model_type", "fit_type"), list(product(["tabular", "tasks", "horizon", "memory"], FIT_TYPES))
)
@quick_settings
@given(seed=seeds)
def test_counterfactual_and_simulate_match_monte_carlo(model_type, fit_type, seed):
    rng = np.random.default_rng(seed)
    model, demos, _ = create_problem(model_type)
    mdp = model.mdp
    fit = create_fit(model_type, fit_type, rng)
    result = irl.counterfactual(fit, scale=dict.fromkeys(model.feature_names, 0.4))
    for stage, scale in [("after", 0.4), ("before", 1)]:
        counts, returns = simulate_population(fit, model, demos, scale, rng)
        assert_totals_match(result, stage, fit, mdp, counts, returns)
        visits = result.visits[stage].to_numpy() * ~mdp.terminal
        assert_mean_matches(visits, counts.sum(axis=2))
        assert_mean_matches(result.actions[stage] * visits.sum(), counts.sum(axis=1))

    simulated = fit.simulate(model, episodes=EPISODE_COUNT, steps=MAX_STEPS, seed=rng)
    simulated_counts = get_choice_model(model).encode(simulated).count_pairs(*mdp.allowed.shape)
    assert_mean_matches(simulated_counts / EPISODE_COUNT, counts, EPISODE_COUNT)


@pytest.mark.parametrize("fit_type", FIT_TYPES)
@settings(quick_settings, max_examples=4)
@given(seed=seeds)
def test_route_predictions_match_monte_carlo(fit_type, seed):
    rng = np.random.default_rng(seed)
    network, trips, _ = create_problem("routes")
    links = network.links
    fit = create_fit("routes", fit_type, rng)
    result = irl.counterfactual(fit, scale={"km": 1.5, "toll": 1.5})
    for stage, scale in [("after", 1.5), ("before", 1)]:
        counts, returns = simulate_population(fit, network, trips, scale, rng)
        assert_totals_match(result, stage, fit, network.mdp, counts, returns)
        node_counts = counts.reshape(EPISODE_COUNT, len(network), links.n_nodes + 1, -1).sum(axis=1)
        link_counts = node_counts[
            :, links.tails, np.arange(links.tails.size) - links.link_offsets[links.tails]
        ]
        assert_mean_matches(result.actions[stage] / len(trips), link_counts)
    assert_mean_matches(irl.link_flows(network, fit).flow / len(trips), link_counts)

    demand = pd.DataFrame({"origin": list("oob"), "destination": list("dcc"), "trips": [1200, 400, 400]})
    table = irl.sample_routes(network, fit, demand, seed=rng).to_dataframe()
    routes = table.groupby("episode", sort=False).state.agg("".join)
    link_names = links.table().state + links.table().next_state
    assert_mean_matches([routes.str.count(name).mean() for name in link_names], link_counts, len(routes))

    route = irl.likeliest_route(network, fit, "o", "d")
    frequency = Counter(routes[:1200])["".join(route.states)] / 1200
    assert abs(frequency - route.probability) < MAX_Z_SCORE * np.sqrt(0.25 / 1200)


@pytest.mark.parametrize("fit_type", FIT_TYPES)
def test_counterfactual_is_unchanged_by_save_and_load(fit_type, tmp_path):
    model = create_problem("tasks")[0]
    fit = create_fit("tasks", fit_type, np.random.default_rng(0))
    fit.save(tmp_path / "fit.npz")
    loaded = irl.Fit.load(tmp_path / "fit.npz", model)
    expected = irl.counterfactual(fit, scale={0: 2}).table
    pd.testing.assert_frame_equal(irl.counterfactual(loaded, scale={0: 2}).table, expected)


@pytest.mark.parametrize("learner", [irl.max_margin, irl.projection, irl.scirl, irl.behavior_cloning])
def test_every_learner_simulates_from_the_observed_initial_states(learner):
    model = create_mdp(0)
    demos = irl.rollout(model, irl.uniform_policy(model), episodes=5, steps=5, seed=0, initial=3)
    fit = learner(model, demos)
    for initial, expected in [(None, 3), (1, 1)]:
        simulated = fit.simulate(model, episodes=20, steps=1, seed=0, initial=initial)
        assert set(simulated.states[simulated.offsets[:-1]]) == {expected}
