"""Score policies in the real environment from which a model was estimated.

Values computed in such a model ignore its error: a policy can be optimal in the model and fail in the
environment.
"""

from irl_agents.data.collecting import DEFAULT_MAX_STEPS, real_returns
from irl_agents.evaluation.intervals import compute_half_width
from irl_agents.evaluation.policy_scores import Yardstick
from irl_agents.models.transition_estimation import count_observed_transitions
from irl_agents.solvers.policies import Policy, uniform_policy
from irl_envs.adapters.converted import ConvertedEnv
from irl_envs.env import get_step_limit, world_of
from irl_envs.mdp import Model

REAL_EPISODE_COUNT = 100


def is_estimated_environment(model: Model) -> bool:
    """Return whether ``model`` was estimated by sampling an environment that can be run again."""
    return _get_estimated_environment(model) is not None


def score_real_return(model: Model, policy: Policy, seed: int, key: str) -> dict[str, float]:
    """Return the mean real return under ``key``, and the half-width of its interval under ``key_ci95``.

    The result is empty unless ``model`` is an estimated environment.
    """
    env = _get_estimated_environment(model)
    if env is None:
        return {}
    returns = real_returns(env, policy, episodes=REAL_EPISODE_COUNT, seed=seed, steps=get_step_limit(model))
    return {key: float(returns.mean()), f"{key}_ci95": compute_half_width(returns)}


def score_real_baselines(model: Model, scorer: Yardstick, seed: int) -> dict[str, float | None]:
    """Return the baselines for ``score_real_return``. They are empty unless ``model`` is estimated."""
    env = _get_estimated_environment(model)
    if env is None:
        return {}
    return {
        "real_episodes": REAL_EPISODE_COUNT,
        "real_step_limit": get_step_limit(model) or DEFAULT_MAX_STEPS,
        "reward_threshold": getattr(env.source.create_env().spec, "reward_threshold", None),
        **score_real_return(model, uniform_policy(scorer.mdp), seed, "random_real_return"),
        **score_real_return(model, scorer.expert, seed, "optimal_real_return"),
    }


def _get_estimated_environment(model: Model) -> ConvertedEnv | None:
    env = world_of(model)
    return env if isinstance(env, ConvertedEnv) and count_observed_transitions(env.mdp) else None
