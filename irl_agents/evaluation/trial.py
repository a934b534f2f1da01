"""Fit one learner to one set of episodes and score the result."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.rollout import rollout
from irl_agents.data.validation import get_clusters
from irl_agents.evaluation.held_out import score_splits
from irl_agents.evaluation.policy_scores import Yardstick, demonstration_match
from irl_agents.evaluation.real_scores import score_real_return
from irl_agents.evaluation.registry import Learner
from irl_agents.evaluation.splits import Split, split_into_folds, train_test_split
from irl_agents.evaluation.sweep import Row
from irl_agents.inference.estimation import Callback
from irl_agents.learners.baselines import random_reward
from irl_agents.results.fit import Fit
from irl_agents.solvers.blas_limits import limit_blas_threads
from irl_agents.solvers.policies import Mixture, Policy
from irl_envs.env import get_step_limit, world_of
from irl_envs.mdp import Model, TabularMDP

DEFAULT_HOLDOUT = 0.2
DEFAULT_STEPS = 200  # of a simulated episode, if the environment has no step limit


@dataclass(frozen=True, kw_only=True)
class Trial:
    """The settings that all runs on one problem share. ``compare`` documents them.

    ``demos`` holds encoded expert episodes, or is None if they are to be simulated. ``arguments`` holds
    keyword arguments of the learner.
    """

    model: Model
    demos: Demonstrations | None = None
    unlabeled: Demonstrations | None = None
    steps: int | None = None
    unlabeled_episodes: int = 0
    holdout: float | None = None
    folds: int | None = None
    test: str | None = None
    by: str | None = None
    transfer: Mapping[str, Model] = field(default_factory=dict)
    max_iterations: int | None = None
    arguments: Mapping[str, object] = field(default_factory=dict)

    @cached_property
    def scorer(self) -> Yardstick | None:
        """The policy scorer of the true reward, or None if the model has none."""
        env = world_of(self.model)
        return None if env is None else Yardstick(self.model, env.true_reward)

    def get_episodes(self, count: int, seed: int) -> tuple[Demonstrations, Demonstrations | None]:
        """Return the expert and the unlabeled episodes, and simulate them if ``demos`` is None.

        Half of the simulated unlabeled episodes are optimal for a random reward.
        """
        if self.demos is not None:
            return self.demos, self.unlabeled
        if self.scorer is None:
            raise ValueError("Without demonstrations, give an environment, whose expert can be simulated.")
        rng = np.random.default_rng(seed)
        expert = self.scorer.expert
        steps = self.steps or get_step_limit(self.model) or DEFAULT_STEPS

        def simulate_episodes(policy: np.ndarray | Mixture, episodes: int) -> Demonstrations:
            return rollout(self.model, policy, episodes=episodes, steps=steps, seed=rng)

        demos = simulate_episodes(expert, count)
        unlabeled = self.unlabeled
        if unlabeled is None and self.unlabeled_episodes:
            non_expert_count = self.unlabeled_episodes // 2
            unlabeled = simulate_episodes(expert, self.unlabeled_episodes - non_expert_count)
            if non_expert_count:
                unlabeled += simulate_episodes(random_reward(self.model, seed=rng).policy, non_expert_count)
        return demos, unlabeled

    @limit_blas_threads  # so that a run gives the same results inside and outside a sweep
    def run_learner(
        self,
        learner: Learner,
        demos: Demonstrations,
        unlabeled: Demonstrations | None,
        seed: int,
        callback: Callback | None = None,
    ) -> tuple[Fit, Row]:
        """Return the fit to all episodes, and its scores. Held-out scores come from one refit per split."""
        defaults = {
            "unlabeled": unlabeled,
            "seed": seed,
            "max_iterations": self.max_iterations,
            "callback": callback,
        }
        splits, split_description = self.create_splits(demos, seed)  # may raise, so it precedes the fit
        fit, seconds = learner.time_fit(self.model, demos, self.arguments, **defaults)
        row = self.score_fit(fit, demos, seed) | {"seconds": seconds}
        if splits:

            def fit_split(model: Model, train: Demonstrations) -> Fit:
                test_performers = list(set(demos.performers) - set(train.performers) - {""})
                train_unlabeled = unlabeled and unlabeled[~np.isin(unlabeled.performers, test_performers)]
                train_defaults = defaults | {"unlabeled": train_unlabeled}
                return learner.time_fit(model, train, self.arguments, **train_defaults)[0]

            decision_scores = score_splits(self.model, demos, splits, fit_split)
            row["held_out"] = {
                "split": split_description,
                "decisions": decision_scores.clusters.size,
                "scores": decision_scores.compute_means(),
                "leads": decision_scores.compute_differences(),
            }
        return fit, row

    def create_splits(self, demos: Demonstrations, seed: int) -> tuple[Iterable[Split], str]:
        """Return the train-test splits, which may be none, and a description of them."""
        clusters, cluster_type = get_clusters(demos)
        if self.folds is not None:
            splits = list(split_into_folds(demos, self.folds, seed, self.by))
            return splits, f"{len(splits)} folds of {self.by or cluster_type}s"
        if self.holdout is None and self.by is None and self.test is not None:
            return [train_test_split(demos, test=self.test)], f"the rows marked {self.test}"
        fraction = self.holdout
        if fraction is None and (self.by or (self.scorer is None and demos.n_decisions and len(demos) > 1)):
            fraction = DEFAULT_HOLDOUT
        if not fraction:
            return [], ""
        train, test = train_test_split(demos, fraction, seed=seed, by=self.by)
        if self.by:
            return [(train, test)], f"{len(set(test.tasks))} of {len(set(demos.tasks))} tasks"
        if cluster_type == "episode":
            test_count = len(test)
        else:  # each episode without a performer is a separate cluster
            test_count = len(set(test.performers) - {""}) + sum(test.performers == "")
        return [(train, test)], f"{test_count} of {clusters.max() + 1} {cluster_type}s"

    def score_fit(self, fit: Fit, demos: Demonstrations | None, seed: int = 0) -> Row:
        """Return the fit's true values if the reward is known, and otherwise its match to ``demos``.

        ``seed`` seeds the episodes in the real environment behind an estimated model.
        """
        row: Row = {"planner_calls": fit.planner_calls, "converged": fit.converged}
        for prefix, policy in (("", fit.policy), ("nearest_", fit.nearest_policy)):
            if policy is not None and self.scorer is not None:
                value = self.scorer.value(policy)
                row |= {f"{prefix}value": value, f"{prefix}share": self.scorer.share(value)}
                row |= score_real_return(self.model, policy, seed, f"{prefix}real_return")
            elif policy is not None and demos is not None:
                metrics = demonstration_match(self.model, policy, demos)
                row |= {prefix + name: metric for name, metric in metrics.items()}
        for name, scorer in self._transfer_scorers.items():
            policy = _transfer_policy(fit, scorer.mdp)
            if policy is not None:
                row[f"share in {name}"] = scorer.share(scorer.value(policy))
                row |= score_real_return(self.transfer[name], policy, seed, f"real_return in {name}")
        if fit.tail_share is not None:
            row["tail_share"] = fit.tail_share
        return row

    @cached_property
    def _transfer_scorers(self) -> dict[str, Yardstick]:
        scorers = {}
        for name, model in self.transfer.items():
            env = world_of(model)
            if env is None:
                raise ValueError(
                    f"transfer[{name!r}] must be an environment with a true reward, "
                    f"not {type(model).__name__}."
                )
            scorers[name] = Yardstick(model, env.true_reward)
        return scorers


def _transfer_policy(fit: Fit, target: TabularMDP) -> Policy | None:
    """Replan in ``target`` if the reward is a function of the features, or else reuse a policy that fits."""
    if fit.weights is not None or type(fit).transfer is not Fit.transfer:
        return fit.transfer(target).policy
    has_same_shape = target.allowed.shape == (fit.model.sizes["S"], fit.model.sizes["A"])
    return fit.policy if has_same_shape else None
