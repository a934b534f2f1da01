"""A common interface for the agent types that can act in a Gymnasium environment."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from irl_agents.solvers.policies import Policy, as_probabilities, iterate_members
from irl_envs.adapters.discretization import flatten_observation
from irl_envs.adapters.source import to_env_action
from irl_envs.adapters.wrappers import StateTracker
from irl_envs.mdp import Model
from irl_envs.sampling import CategoricalSampler


class Predictor(Protocol):
    """An agent with the interface of Stable-Baselines3, or a fitted scikit-learn classifier."""

    @property
    def predict(self) -> Callable[..., object]: ...


class FittedAgent(Protocol):
    """The part of a ``Fit`` that is needed to act."""

    @property
    def policy(self) -> Policy: ...

    def validate_model(self, model: Model) -> None: ...


Agent: TypeAlias = Callable[..., object] | Predictor | FittedAgent | Policy
# Maps each observation of one episode to an action of the environment.
Actor: TypeAlias = Callable[[Any], object]


def create_actor_factory(
    env: StateTracker, agent: Agent, rng: np.random.Generator, deterministic: bool | None
) -> Callable[[], Actor]:
    """Return a function that creates the actor for one episode of ``agent`` in ``env``."""
    if deterministic not in (None, True, False):
        raise ValueError(f"deterministic must be True, False or None, not {deterministic!r}.")
    if hasattr(agent, "classes_"):
        if deterministic is False and not hasattr(agent, "predict_proba"):
            raise ValueError(
                f"deterministic=False requires predict_proba, which {type(agent).__name__} lacks."
            )
        return lambda: partial(_predict_class, env, agent, rng if deterministic is False else None)
    if hasattr(agent, "predict"):
        return partial(_PredictActor, env, agent.predict, deterministic)
    if callable(agent):
        act = agent
        return lambda: act
    if hasattr(agent, "validate_model") and hasattr(agent, "policy"):
        agent.validate_model(env.tabular_env)
        agent = agent.policy
    mdp = env.tabular_env.mdp
    mixing_weights, policies = zip(*iterate_members(mdp, agent), strict=True)
    member_probabilities = [as_probabilities(policy, mdp.n_actions) for policy in policies]
    sample_member = CategoricalSampler(np.array(mixing_weights))

    def create_actor() -> Actor:
        probabilities = member_probabilities[sample_member(rng, 1)[0]]
        return lambda _: to_env_action(
            env, _select_index(probabilities[env.state], env.action_mask, None if deterministic else rng)
        )

    return create_actor


class _PredictActor:
    """An actor that calls ``predict`` with the Stable-Baselines3 keywords that its signature accepts."""

    def __init__(self, env: StateTracker, predict: Callable[..., object], deterministic: bool | None) -> None:
        self._env = env
        self._predict = predict
        parameters = inspect.signature(predict).parameters
        self._keywords = set(list(parameters)[1:])
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            self._keywords |= {"state", "episode_start", "deterministic"}
        self._arguments: dict[str, object] = {"episode_start": np.array([True])}
        if deterministic is not None:
            if "deterministic" not in self._keywords:
                raise ValueError(
                    f"deterministic={deterministic} was given, but predict has no such parameter."
                )
            self._arguments["deterministic"] = deterministic
        self._arguments["state"] = None

    def __call__(self, observation: object) -> object:
        arguments = self._arguments | {"action_masks": self._env.action_mask}
        prediction = self._predict(
            observation, **{name: value for name, value in arguments.items() if name in self._keywords}
        )
        action, state, *_ = (*prediction, None) if isinstance(prediction, tuple) else (prediction, None)
        self._arguments |= {"state": state, "episode_start": np.array([False])}
        return action


def _predict_class(
    env: StateTracker, classifier: Any, rng: np.random.Generator | None, observation: Any
) -> object:
    """Return the predicted class of the flattened ``observation``, or draw one if ``rng`` is given."""
    sample: Any = np.array([flatten_observation(observation)])
    if hasattr(classifier, "feature_names_in_"):
        import pandas as pd

        names = list(classifier.feature_names_in_)
        has_named_values = isinstance(observation, dict) and observation.keys() == set(names)
        sample = pd.DataFrame(sample, columns=sorted(names) if has_named_values else names)[names]
    if not hasattr(classifier, "predict_proba") or (rng is None and env.action_mask is None):
        return classifier.predict(sample)[0]
    class_mask = None
    if env.action_mask is not None:
        class_mask = np.isin(classifier.classes_, np.flatnonzero(env.action_mask) + to_env_action(env, 0))
    return classifier.classes_[_select_index(classifier.predict_proba(sample)[0], class_mask, rng)]


def _select_index(probabilities: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator | None) -> int:
    """Draw an index that ``mask`` allows, or return the most probable one if ``rng`` is None.

    If no allowed index has a positive probability, they are equally probable.
    """
    if mask is not None and mask.any():
        probabilities = probabilities * mask if (probabilities * mask).any() else mask
    if rng is None:
        return int(probabilities.argmax())
    cumulative = probabilities.cumsum()
    return int(cumulative.searchsorted(rng.random() * cumulative[-1], "right"))
