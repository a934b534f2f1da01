"""Results with several rewards: a mixture over demonstrators, or a reward that switches over time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import softmax

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.rollout import rollout
from irl_agents.data.validation import get_clusters, get_encoder
from irl_agents.io.episodes import NO_ACTION
from irl_agents.likelihood import hmm
from irl_agents.models.tabular import get_choice_model
from irl_agents.models.tasks import as_model
from irl_agents.results.fields import Array, Fits, MaybeNone, Plain
from irl_agents.results.fit import Fit
from irl_agents.results.identification_report import MAX_NAMES
from irl_agents.results.population import Population, RewardSwitching
from irl_agents.results.soft import SoftFit
from irl_agents.results.tables import attach_notes, create_labeled_table
from irl_envs.mdp import Model, TabularMDP
from irl_envs.sampling import Seed

if TYPE_CHECKING:
    import pandas as pd


@dataclass(kw_only=True, eq=False, repr=False)
class MultiRewardFit(Fit):
    """A fit with n rewards, whose ``weights``, ``reward`` and ``policy`` are those of the first.

    Attributes:
        components: A ``SoftFit`` for each reward. That of the labeled episodes, if any, comes first, and the
            others follow by decreasing size.
        shares: Shape (n,), the mixing weights over demonstrators, episodes or decisions.
        memberships: Shape (episodes or decisions, n), the posterior probability of each reward.
        log_likelihood: The log-likelihood in nats, with the rewards marginalized.
    """

    components: Fits[list[SoftFit]] = Fits()
    shares: Array[np.ndarray] = Array("*")
    memberships: Array[np.ndarray | MaybeNone] = Array("**")
    log_likelihood: Plain[float | None] = Plain(int, float)

    @classmethod
    def from_components(cls, model: Model, components: list[SoftFit], **fields: object) -> Self:
        """Create a fit from the fits of its rewards.

        Args:
            model: The components' model.
            components: The fit of each reward.
            **fields: Other fields.

        Returns:
            The fit.
        """
        first = components[0]
        if first.reward is not None:
            fields["policy"] = vars(first)["policy"]
        fields["initial_counts"] = first.initial_counts
        return cls.from_weights(first.learner, model, first.weights, components=components, **fields)

    def attach_model(self, model: Model, subject: str = "The fit") -> Self:
        components = [component.replace(mdp=as_model(model)) for component in self.components]
        return super().attach_model(model, subject).replace(components=components)

    def beliefs(self, model: Model, demos: Demonstrations, *, hindsight: bool = True) -> np.ndarray:
        """Compute the posterior probability of each reward in each row of any episodes.

        Args:
            model: The fit's model.
            demos: Episodes with N rows in total.
            hindsight: Whether to return the smoothed posterior, which uses all rows. Otherwise each row's
                probabilities depend only on the earlier rows.

        Returns:
            An array of shape (N, n).
        """
        demos = get_choice_model(model).encode(demos)
        _, emissions = self._predict_components(model, demos)
        return self._compute_posteriors(emissions, demos, hindsight)

    def predict_rows(self, model: Model, demos: Demonstrations) -> tuple[np.ndarray, bool]:
        predictions, emissions = self._predict_components(model, demos)
        posteriors = self._compute_posteriors(emissions, demos, smoothed=False)
        return np.einsum("rn,nra->ra", posteriors, predictions), True

    def transfer(self, model: Model) -> Self:
        components = [component.transfer(model) for component in self.components]
        fields = self._get_transferred_fields(components[0].model.state_names)
        return self.from_components(model, components, shares=self.shares, converged=self.converged, **fields)

    def summary(self) -> "pd.DataFrame":
        """Tabulate the weights of all components.

        Returns:
            The components' summaries, concatenated and indexed by component and feature.
        """
        import pandas as pd

        summaries = [component.summary() for component in self.components]
        table = pd.concat(dict(enumerate(map(pd.DataFrame, summaries))), names=["component"])
        methods = [summary.attrs.get("errors") for summary in summaries]
        descriptions = [f"reward {index}, {method}" for index, method in enumerate(methods) if method]
        notes = [
            f"Reward {index}: {note}"
            for index, summary in enumerate(summaries)
            for note in summary.attrs["notes"]
        ]
        unidentified = [description for summary in summaries for description in summary.attrs["unidentified"]]
        return attach_notes(table, notes, unidentified=unidentified, errors="; ".join(descriptions) or None)

    def notes(self) -> list[str]:
        return [f"{self.describe_component(index)}." for index in range(len(self.components))]

    def get_population(self) -> Population:
        weights = np.array([component.weights for component in self.components])
        return Population(
            weights, self.shares, np.array([component.lapse_rate for component in self.components])
        )

    def sample_populations(self, count: int, rng: np.random.Generator) -> list[Population]:
        """Draw populations, with the weights of each component drawn independently.

        Args:
            count: The number of draws.
            rng: The random number generator.

        Returns:
            ``count`` populations in the format of ``get_population``.
        """
        population = self.get_population()
        draws = [component.sample_populations(count, rng) for component in self.components]
        return [
            replace(population, weights=np.vstack([draw.weights for draw in component_draws]))
            for component_draws in zip(*draws, strict=True)
        ]

    def describe_component(self, index: int) -> str:
        """Describe how much of the data one reward explains.

        Args:
            index: The index of the component.

        Returns:
            One line of text.
        """
        raise NotImplementedError

    def _simulate_episodes(
        self, mdp: TabularMDP, initial: np.ndarray, episodes: int, steps: int, seed: Seed
    ) -> Demonstrations:
        if len(self.components) == 1:
            return self.components[0]._simulate_episodes(mdp, initial, episodes, steps, seed)
        population = self.get_population()
        matrix_indices = (
            population.switching.index_matrices(mdp.state_names) if population.switching else None
        )
        demos = rollout(
            population.create_joint_mdp(mdp, matrix_indices),
            np.vstack([component.soft_policy for component in self.components]),
            episodes=episodes,
            steps=steps,
            seed=seed,
            initial=np.outer(population.mixing_weights, initial).ravel(),
        )
        encoded = Demonstrations.from_flat(
            demos.states % mdp.n_states, demos.actions, demos.offsets, terminated=demos.terminated
        )
        return get_encoder(mdp).decode(encoded)

    def _predict_components(self, model: Model, demos: Demonstrations) -> tuple[np.ndarray, np.ndarray]:
        """Return each reward's probabilities (n, N, A) of all actions, and (N, n) of the observed ones."""
        predictions = np.array([component.predict_rows(model, demos)[0] for component in self.components])
        emissions = predictions[:, np.arange(demos.states.size), demos.actions].T
        return predictions, np.where(demos.actions[:, None] == NO_ACTION, 1, emissions).clip(hmm.MIN_EMISSION)

    def _compute_posteriors(self, emissions: np.ndarray, demos: Demonstrations, smoothed: bool) -> np.ndarray:
        raise NotImplementedError

    def _get_transferred_fields(self, state_names: Sequence[str]) -> dict[str, np.ndarray]:
        return {}


@dataclass(kw_only=True, eq=False, repr=False)
class MixtureFit(MultiRewardFit):
    """The result of ``reward_mixture``: a finite mixture (latent class model) of n rewards.

    ``components``, ``shares`` (the mixing weights) and ``memberships`` (the posterior probabilities by
    episode) are inherited from ``MultiRewardFit``, and the other fields from ``Fit``.

    Attributes:
        episodes: The episode name of each row of ``memberships``.
        performers: The demonstrator of each row of ``memberships``.
    """

    episodes: Plain[list[str]] = Plain(list)
    performers: Plain[list[str]] = Plain(list)

    def has_episodes(self, demos: Demonstrations) -> bool:
        """Check whether ``memberships`` refers to the given episodes.

        Args:
            demos: The episodes to compare.

        Returns:
            Whether they have the names and the demonstrators of the fitted episodes.
        """
        return (self.episodes, self.performers) == (demos.names.tolist(), demos.performers.tolist())

    def by_episode(self) -> "pd.DataFrame":
        """Tabulate the assignment of episodes to rewards.

        Returns:
            A table by episode, with ``performer`` (the demonstrator), the most probable ``component``, and
            the posterior probabilities ``p(0)``, ``p(1)`` and so on.

        Raises:
            ValueError: If the fit is a result of ``transfer``, and so has no episodes.
        """
        if self.memberships is None:
            raise ValueError("A transferred fit has no episodes; call by_episode on the original fit.")
        columns = {"performer": self.performers, "component": self.memberships.argmax(axis=1)}
        return create_labeled_table(
            "episode", self.episodes, columns | _create_membership_columns(self.memberships)
        )

    def sample_populations(self, count: int, rng: np.random.Generator) -> list[Population]:
        """Draw populations, including their mixing weights.

        The mixing weights come from the Bayesian bootstrap (Rubin 1981) of the demonstrators or episodes.

        Args:
            count: The number of draws.
            rng: The random number generator.

        Returns:
            ``count`` populations in the format of ``get_population``.
        """
        populations = super().sample_populations(count, rng)
        if self.performers is None:
            return populations
        named_count = len(set(self.performers) - {""})
        cluster_count = named_count + self.performers.count("") if named_count > 1 else len(self.performers)
        mixing_weights = rng.dirichlet(cluster_count * self.shares, count)
        return [
            replace(population, mixing_weights=sampled_weights)
            for population, sampled_weights in zip(populations, mixing_weights, strict=True)
        ]

    def tables(self) -> "dict[str, pd.DataFrame]":
        return super().tables() | ({} if self.memberships is None else {"memberships": self.by_episode()})

    def describe_component(self, index: int) -> str:
        if self.memberships is None:
            return f"Reward {index}: {self.shares[index]:.0%} of the population"
        member_mask = self.memberships.argmax(axis=1) == index
        names = list(dict.fromkeys(filter(None, np.array(self.performers, object)[member_mask])))
        suffix = " and more" if len(names) > MAX_NAMES else ""
        detail = f" ({', '.join(names[:MAX_NAMES])}{suffix})" if names else ""
        if not member_mask.any():
            detail = ", so it is not needed"
        return f"Reward {index}: {member_mask.sum()} of {member_mask.size} episodes{detail}"

    def _compute_posteriors(self, emissions: np.ndarray, demos: Demonstrations, smoothed: bool) -> np.ndarray:
        cluster_ids = get_clusters(demos)[0][demos.episode_indices]
        log_emissions = np.log(emissions)
        totals = np.column_stack([np.bincount(cluster_ids, column) for column in log_emissions.T])
        evidence = totals[cluster_ids]
        if not smoothed:
            order = np.argsort(cluster_ids, kind="stable")
            exclusive_sums = log_emissions[order].cumsum(axis=0) - log_emissions[order]
            evidence[order] = exclusive_sums - (totals.cumsum(axis=0) - totals)[cluster_ids[order]]
        return softmax(evidence + np.log(self.shares.clip(hmm.MIN_EMISSION)), axis=1)


@dataclass(kw_only=True, eq=False, repr=False)
class SwitchingFit(MultiRewardFit):
    """The result of ``switching_rewards``: a hidden Markov model whose hidden state is one of n rewards.

    ``components``, ``shares`` (the fractions of decisions) and ``memberships`` (the posterior probabilities
    by decision) are inherited from ``MultiRewardFit``, and the other fields from ``Fit``.

    Attributes:
        segmentation: Shape (decisions,), the Viterbi path through the rewards.
        durations: Shape (n,), the mean number of consecutive decisions under each reward.
        first: Shape (n,), the distribution of an episode's first reward.
        switching: Shape (n, n), the transition matrix of the rewards, over all states.
        switching_states: Shape (V,), the indices of the visited states.
        switching_by_state: Shape (V, n, n), the transition matrix on entering each visited state.
    """

    segmentation: Array[np.ndarray | MaybeNone] = Array("*")
    durations: Array[np.ndarray] = Array("*")
    first: Array[np.ndarray] = Array("*")
    switching: Array[np.ndarray] = Array("**")
    switching_states: Array[np.ndarray] = Array("*")
    switching_by_state: Array[np.ndarray] = Array("***")

    def get_population(self) -> Population:
        return replace(super().get_population(), mixing_weights=self.first, switching=self._reward_switching)

    def tables(self) -> "dict[str, pd.DataFrame]":
        if self.memberships is None:
            return super().tables()
        columns = {"component": self.segmentation} | _create_membership_columns(self.memberships)
        return super().tables() | {
            "memberships": create_labeled_table("decision", range(len(self.memberships)), columns)
        }

    def describe_component(self, index: int) -> str:
        if self.segmentation is not None and index not in self.segmentation:
            return f"Reward {index}: {self.shares[index]:.0%} of decisions, and never on the Viterbi path"
        return (
            f"Reward {index}: {self.shares[index]:.0%} of decisions, "
            f"mean duration {self.durations[index]:.1f}"
        )

    @property
    def _reward_switching(self) -> RewardSwitching:
        matrices = np.concatenate([self.switching_by_state, self.switching[None]])
        return RewardSwitching(self.model.state_names, self.switching_states, matrices)

    def _compute_posteriors(self, emissions: np.ndarray, demos: Demonstrations, smoothed: bool) -> np.ndarray:
        matrices = self._reward_switching.matrices
        visited = self.switching_states
        indices = np.where(
            np.isin(demos.states, visited), np.searchsorted(visited, demos.states), visited.size
        )
        matrix_indices = hmm.compute_matrix_indices(indices, demos.episode_indices)
        predicted, filtered, _ = hmm.filter_forward(emissions, matrix_indices, self.first, matrices)
        if not smoothed:
            return predicted
        hmm.smooth_backward(matrix_indices, matrices, predicted, filtered)
        return filtered

    def _get_transferred_fields(self, state_names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the switching fields. Per-state matrices transfer only between identical states."""
        selection = slice(None if state_names == self.model.state_names else 0)
        by_state = {
            name: getattr(self, name)[selection] for name in ("switching_states", "switching_by_state")
        }
        return by_state | {name: getattr(self, name) for name in ("durations", "first", "switching")}


def _create_membership_columns(memberships: np.ndarray) -> dict[str, np.ndarray]:
    return {f"p({index})": column for index, column in enumerate(memberships.T)}
