"""``plot_fit``, which selects a plotting function by the class of the fit."""

from collections.abc import Callable
from os import PathLike

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.models.tabular import get_choice_model
from irl_agents.plots.figure_grid import plot_panels
from irl_agents.plots.mixture import plot_components
from irl_agents.plots.panel import Panel
from irl_agents.results.fit import Fit
from irl_agents.results.mixture import MixtureFit, SwitchingFit
from irl_envs.mdp import Model

# Custom plotting functions by fit class. Each takes the arguments of ``plot_fit``.
OWN_PICTURES: dict[type, Callable[..., None]] = {MixtureFit: plot_components, SwitchingFit: plot_components}


def plot_fit(model: Model, fit: Fit, path: str | PathLike[str], demos: Demonstrations | None = None) -> None:
    """Save a figure of the learned reward, its policy and the learning curve.

    The reward is drawn as a heat map if ``model`` has a map layout, and as a bar chart otherwise. The true
    reward is drawn beside it if ``model`` is an environment. A fit with several rewards gets a subplot for
    each. No display is needed.

    Args:
        model: The model or environment that ``fit`` was trained on.
        fit: The result of a learner.
        path: The output file. Its suffix selects the format, such as ``.png``, ``.svg`` or ``.pdf``.
        demos: Episodes to draw on the map.

    Raises:
        ValueError: If ``fit`` has no policy for the states of ``model``.

    Example:
        >>> import gymnasium as gym
        >>> import irl_agents as irl
        >>> env = gym.make("TwoGoals-v0", size=8)
        >>> fit = irl.Fit.from_weights("true weights", env, env.unwrapped.true_weights)
        >>> irl.plot_fit(env, fit, "fit.png")
    """
    choice_model = get_choice_model(model)
    if fit.policy is None and not choice_model.lists_states:
        fit.validate_model(choice_model)
    elif len(fit.model.state_names) != choice_model.n_states or fit.single_policy is None:
        raise ValueError(
            f"fit has no policy for this model, which has {choice_model.n_states:,} states. "
            "Compute one with Fit.transfer."
        )
    OWN_PICTURES.get(type(fit), _plot_single_reward)(model, fit, path, demos)


def _plot_single_reward(
    model: Model, fit: Fit, path: str | PathLike[str], demos: Demonstrations | None
) -> None:
    panel = Panel.from_fit(fit, f"Learned by {fit.learner}")
    plot_panels(model, [panel], {fit.learner: fit.history}, path, demos)
