"""The Gymnasium environment that samples from a ``TabularMDP``."""

import inspect
import operator
from collections.abc import Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from irl_envs import checks
from irl_envs.drawing.tiles import Tile
from irl_envs.layout import MapLayout, create_grid_layout
from irl_envs.mdp import Model, TabularMDP, as_mdp
from irl_envs.names import Axes
from irl_envs.outcomes import Outcomes
from irl_envs.sampling import CategoricalSampler, Seed, draw_index
from irl_envs.wrappers import REWARD_TRANSFORMS, list_wrappers, transform_rewards, unwrap_env

if TYPE_CHECKING:
    from irl_envs.drawing.overlay import Overlay
    from irl_envs.drawing.renderer import Renderer
    from irl_envs.drawing.scene import Scene

RENDER_MODES = ["human", "rgb_array", "ansi"]


class TabularEnv(gym.Env[Any, Any]):
    """A Gymnasium environment defined by a ``TabularMDP`` and a reward.

    Observations and actions are indices. ``step`` returns the reward of the state or state-action pair
    before the transition, and terminates on entering a terminal state. If the model masks actions,
    ``info["action_mask"]`` is the mask of the allowed ones. ``reset(options={"state": s})`` starts in
    state ``s``.

    A subclass configures rendering and recording through the attributes below, ``scene`` and
    ``map_layout``. None of these is required if the state names are ``Axes(row=..., column=...)``.

    Args:
        mdp: The model to sample from.
        true_reward: Shape (S,) or (S, A), the expected reward of a step.
        render_mode: ``"human"``, ``"rgb_array"``, ``"ansi"``, or None to disable rendering.

    Attributes:
        state: The current state index, or None before the first ``reset``.
        true_weights: Shape (K,), the feature weights that produce ``true_reward``, or None if unknown.
        outcomes: The reward of each possible transition, if ``true_reward`` is only their expectation.
        task: A one-line instruction that the recorder shows to the demonstrator.
        terrain: The map of a grid, with one character per cell.
        tiles: The ``Tile`` of each terrain character that needs a non-default appearance.
        keys: The keyboard key of each action name, for actions whose name implies no key.
        idle_action: If set, the recorder steps at a fixed rate and takes this action when no key is pressed.
        clock_rate: That fixed rate, in steps per second.
        fair_starts: Shape (S,), a mask of the initial states that the recorder may give a demonstrator.
        step_limit: The episode length if no ``TimeLimit`` wrapper sets one. ``step`` does not enforce it.
        rival_options: Groups of mutually exclusive constructor options. Each option in a group
            determines the others, so only one is passed.
        resolved_options: The values that a fit stores instead of the constructor options as passed, such
            as a file's contents instead of its path.

    Raises:
        ValueError: If ``true_reward`` has the wrong shape or is not finite, or if ``render_mode`` is
            unknown or the environment has no scene to render.

    Example:
        >>> from irl_envs import TabularEnv, TabularMDP
        >>> transitions = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]  # action 1 switches the state
        >>> env = TabularEnv(TabularMDP(transitions, discount=0.9), [0.0, 1.0])
        >>> env.reset(options={"state": 1})
        (1, {})
        >>> env.step(1)
        (0, 1.0, False, False, {})
    """

    metadata = {"render_modes": [], "render_fps": 5}  # noqa: RUF012
    true_weights: Any = None
    outcomes: Outcomes | None = None
    task: str = ""
    terrain: Any = None
    tiles: Mapping[str, Tile] = {}
    keys: Mapping[str, str] = {}
    idle_action: str | None = None
    clock_rate: float = 2.0
    fair_starts: np.ndarray | None = None
    step_limit: int | None = None
    rival_options: Sequence[Sequence[str]] = ()
    resolved_options: Mapping[str, object] = {}

    def __init_subclass__(cls) -> None:
        """List the render modes in ``metadata`` if the constructor accepts one. Gymnasium reads it there."""
        accepts_render_mode = (
            "__init__" in vars(cls) and "render_mode" in inspect.signature(cls.__init__).parameters
        )
        if accepts_render_mode and not cls.metadata.get("render_modes"):
            cls.metadata = cls.metadata | {"render_modes": RENDER_MODES}

    def __init__(self, mdp: TabularMDP, true_reward: ArrayLike, render_mode: str | None = None) -> None:
        mdp = as_mdp(mdp)
        self.mdp = mdp
        self.true_reward = mdp.validate_reward(true_reward).copy()
        self.true_reward.flags.writeable = False
        self.observation_space = gym.spaces.Discrete(mdp.n_states)
        self.action_space = gym.spaces.Discrete(mdp.n_actions)
        self.state: int | None = None
        self._sample_initial_states = CategoricalSampler(mdp.initial)
        self._has_masked_actions = not mdp.allowed.all()
        self.render_mode = render_mode
        if render_mode is not None:
            self.metadata = self.metadata | {"render_modes": RENDER_MODES}
        self._renderer = self.create_renderer(num_envs=1)

    def replace(self, *, mdp: TabularMDP | None = None, true_reward: ArrayLike | None = None) -> Self:
        """Return a copy with a different model or reward, and the same scene and key bindings.

        Args:
            mdp: A model with the same states, or None to keep the current one.
            true_reward: Shape (S,) or (S, A), or None to keep the current reward.

        Returns:
            The copy, with ``render_mode=None``. Its ``true_weights`` is None if ``true_reward`` is
            given or the feature names differ.
        """
        env = copy(self)
        TabularEnv.__init__(env, mdp or self.mdp, self.true_reward if true_reward is None else true_reward)
        if true_reward is not None or env.mdp.feature_names != self.mdp.feature_names:
            env.true_weights = None
        if true_reward is not None:
            env.outcomes = None
        return env

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, int] | None = None
    ) -> tuple[int, dict[str, np.ndarray]]:
        """Start an episode.

        Args:
            seed: Reseeds the environment's random generator, unless None.
            options: ``{"state": s}`` starts in state ``s`` instead of sampling from ``mdp.initial``.

        Returns:
            The initial state and the info dictionary.

        Raises:
            ValueError: If ``options["state"]`` is out of range.
        """
        super().reset(seed=seed)
        if options and "state" in options:
            self.state = self.validate_state(options["state"])
        else:
            self.state = int(self._sample_initial_states(self.np_random, 1)[0])
        if self._renderer is not None:
            self._renderer.update_states([self.state], [True])
        return self.state, self._get_info(self.state)

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, np.ndarray]]:
        """Sample one transition. In a terminal state, return the same state and a reward of 0.

        Args:
            action: An action index.

        Returns:
            ``(next_state, reward, terminated, truncated, info)``. ``truncated`` is always False.

        Raises:
            ValueError: If ``action`` is out of range or masked in the current state.
            gymnasium.error.ResetNeeded: If ``reset`` has not been called.
        """
        mdp = self.mdp
        state = self.state
        action = operator.index(action)
        if state is None:
            raise gym.error.ResetNeeded("Call reset before step.")
        if not 0 <= action < mdp.n_actions:
            raise ValueError(f"Action {action} is out of range; the actions are 0 to {mdp.n_actions - 1}.")
        if mdp.terminal.item(state):
            return state, 0.0, True, False, self._get_info(state)
        row = state * mdp.n_actions + action
        if self._has_masked_actions and not mdp.allowed.item(row):
            raise ValueError(f"The model does not allow {mdp.describe_pair(row)}; see info['action_mask'].")
        matrix = mdp.transitions
        indptr = matrix.indptr
        entry = draw_index(matrix.data.data, indptr.item(row), indptr.item(row + 1), self.np_random.random())
        next_state = matrix.indices.item(entry)
        self.state = next_state
        reward = self.true_reward.item(state if self.true_reward.ndim == 1 else row)
        if self._renderer is not None:
            self._renderer.update_states([next_state], [False])
        return next_state, reward, mdp.terminal.item(next_state), False, self._get_info(next_state)

    def sample_rewards(
        self, states: np.ndarray, actions: np.ndarray, next_states: np.ndarray, seed: Seed = 0
    ) -> np.ndarray:
        """Return the realized rewards of transitions. ``true_reward`` is their expectation over next states.

        Args:
            states: Shape (N,), the state indices before the transitions.
            actions: Shape (N,), the action indices.
            next_states: Shape (N,), the state indices after the transitions.
            seed: Seeds the choice among ``outcomes`` that have the same next state.

        Returns:
            Shape (N,), the rewards. They equal ``true_reward`` unless they depend on the next state,
            through ``outcomes`` or the features of terminal states.
        """
        mdp = self.mdp
        entry_features = mdp.feature_map.entry_features
        pairs = states * mdp.n_actions + actions
        expected_rewards = (
            self.true_reward[states] if self.true_reward.ndim == 1 else self.true_reward.ravel()[pairs]
        )
        if self.outcomes is not None:
            outcome_rewards = self.outcomes.sample_rewards(pairs, next_states, seed)
            return np.where(np.isnan(outcome_rewards), expected_rewards, outcome_rewards)
        if entry_features is None or self.true_weights is None or self.true_reward.ndim == 1:
            return expected_rewards
        entry_rewards = entry_features @ self.true_weights
        return expected_rewards + (entry_rewards[next_states] - mdp.transitions[pairs] @ entry_rewards)

    def render(self) -> str | np.ndarray | None:
        """Render the current episode.

        Returns:
            An RGB array for ``"rgb_array"``, a string for ``"ansi"``, and None otherwise.
        """
        return None if self._renderer is None else self._renderer.render_frames()[0]

    def close(self) -> None:
        """Close the window, if one is open."""
        if self._renderer is not None:
            self._renderer.close()

    def scene(self, overlay: "Overlay | None" = None) -> "Scene":
        """Create the object that draws this environment. Override this to draw something other than a map.

        Args:
            overlay: A reward to show as a heatmap, or None.

        Returns:
            An object whose ``picture(trail)`` returns a Pillow image and whose ``text(trail)`` returns a
            string, where ``trail`` lists the states of the episode so far.

        Raises:
            ValueError: If ``map_layout`` returns None.
        """
        layout = self.map_layout()
        if layout is None:
            raise ValueError(
                f"{type(self).__name__} has no scene, so it cannot be rendered, recorded or watched. "
                "Set state_names=Axes(row=..., column=...), or define map_layout() or scene()."
            )
        from irl_envs.drawing.grid_scene import GridScene

        return GridScene(layout, overlay, self.tiles)

    def map_layout(self) -> MapLayout | None:
        """Return the two-dimensional arrangement of the states in plots and rendered frames.

        Returns:
            The layout if the state names are ``Axes(row=..., column=...)``. Otherwise None, and plots
            are bar charts.
        """
        return create_grid_layout(self.mdp, self.terrain)

    def get_origin(self) -> tuple[str, dict[str, Any]] | None:
        """Return the arguments with which ``gym.make`` recreates this environment.

        Returns:
            The id and the options, or None if the environment was not created from an id.
        """
        return None if self.spec is None else (self.spec.id, self.spec.kwargs | dict(self.resolved_options))

    def create_renderer(self, num_envs: int) -> "Renderer | None":
        """Create the renderer that implements ``render_mode``.

        Args:
            num_envs: The number of sub-environments to render.

        Returns:
            The renderer, or None if ``render_mode`` is None.

        Raises:
            ValueError: If ``render_mode`` is unknown, or the environment has no scene.
        """
        if self.render_mode is None:
            return None
        from irl_envs.drawing.renderer import Renderer

        checks.validate_choice("render_mode", self.render_mode, RENDER_MODES)
        return Renderer(
            self.scene(),
            self.render_mode,
            title=type(self).__name__,
            fps=self.metadata.get("render_fps", 5),
            num_envs=num_envs,
        )

    def coordinates(self, state: int) -> tuple[int, ...]:
        """Convert a state index to coordinates, such as (row, column) on a grid.

        Args:
            state: A state index.

        Returns:
            One integer per axis of ``mdp.state_names``, or ``(state,)`` if those are not ``Axes``.

        Raises:
            ValueError: If ``state`` is out of range.
        """
        return self._state_axes.coordinates(state)

    def state_at(self, *coordinates: int) -> int:
        """Convert coordinates to a state index. This is the inverse of ``coordinates``.

        Args:
            *coordinates: One integer per axis of ``mdp.state_names``.

        Returns:
            The state index.

        Raises:
            ValueError: If the number of coordinates is wrong, or one is out of range.
        """
        return self._state_axes.get_index(*coordinates)

    def validate_state(self, state: int) -> int:
        """Validate a state index.

        Args:
            state: A Python or NumPy integer.

        Returns:
            ``state`` as a Python integer.

        Raises:
            ValueError: If ``state`` is not an integer from 0 to S - 1.
        """
        return self.state_at(*self.coordinates(state))

    @property
    def _state_axes(self) -> Axes:
        names = self.mdp.state_names
        return names if isinstance(names, Axes) else Axes(index=self.mdp.n_states)

    def _get_info(self, state: int) -> dict[str, np.ndarray]:
        return {"action_mask": self.mdp.allowed[state].astype(np.int8)} if self._has_masked_actions else {}


def world_of(model: Model) -> TabularEnv | None:
    """Return the ``TabularEnv`` (the "world") inside a wrapped environment, with reward wrappers applied.

    Args:
        model: An environment, a vector environment or a model.

    Returns:
        The unwrapped environment or, if ``TransformReward`` or ``ClipReward`` wraps it, a copy whose
        ``true_reward`` is transformed. None if ``model`` contains no ``TabularEnv``.

    Raises:
        ValueError: If any other wrapper may change rewards, actions or observations.

    Example:
        >>> import gymnasium as gym
        >>> from irl_envs import world_of
        >>> env = gym.wrappers.ClipReward(gym.make("Highway-v0"), 0, 0.5)
        >>> float(world_of(env).true_reward.max())
        0.5
    """
    unwrapped = unwrap_env(model, supported=REWARD_TRANSFORMS)
    env = (
        getattr(unwrapped, "tabular_env", unwrapped)
        if isinstance(unwrapped, gym.vector.VectorEnv)
        else unwrapped
    )
    if not isinstance(env, TabularEnv):
        return None
    if not any(isinstance(wrapper, REWARD_TRANSFORMS) for wrapper in list_wrappers(model)):
        return env
    transformed_env = env.replace(true_reward=transform_rewards(model, env.true_reward))
    if env.outcomes is not None and env.true_reward.ndim == 2:
        outcomes = env.outcomes._replace(rewards=transform_rewards(model, env.outcomes.rewards))
        # The wrappers transform the expected reward. Transforming each outcome instead is consistent
        # with that only if the transformation is linear.
        expected_rewards = outcomes.compute_expected_rewards(*env.mdp.allowed.shape)
        if np.allclose(expected_rewards, transformed_env.true_reward, rtol=1e-9, atol=0):
            transformed_env.outcomes = outcomes
    return transformed_env


def is_tabular(env: object) -> bool:
    """Return whether ``env.unwrapped`` is a ``TabularEnv``."""
    return isinstance(getattr(env, "unwrapped", None), TabularEnv)


def get_step_limit(env: Model) -> int | None:
    """Return the smallest limit of the ``TimeLimit`` wrappers, or else the environment's ``step_limit``."""
    limits = [
        wrapper._max_episode_steps
        for wrapper in list_wrappers(env)
        if isinstance(wrapper, gym.wrappers.TimeLimit)
    ]
    return min(limits, default=getattr(getattr(env, "unwrapped", None), "step_limit", None))
