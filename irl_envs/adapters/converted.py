"""The ``TabularEnv`` that ``from_gymnasium`` returns."""

from typing import TYPE_CHECKING

import numpy as np

from irl_envs.adapters.sampling import SampledSource
from irl_envs.adapters.source import Source
from irl_envs.env import TabularEnv
from irl_envs.layout import MapLayout, get_arrows

if TYPE_CHECKING:
    from irl_envs.drawing.overlay import Overlay
    from irl_envs.drawing.scene import Scene

MAX_BLOCKS = 4


class ConvertedEnv(TabularEnv):
    """The tabular model of another environment, which also renders its frames.

    Attributes:
        source: Creates copies of the original environment, and maps their observations to states.
        source_spec: The id of the original environment, and its options merged with the conversion's.
    """

    source: Source
    source_spec: tuple[str, dict[str, object]] | None = None

    def get_origin(self) -> tuple[str, dict[str, object]] | None:
        return super().get_origin() or self.source_spec

    def scene(self, overlay: "Overlay | None" = None) -> "Scene":
        """Return a scene that uses the original environment's renderer, if it can render to arrays."""
        from irl_envs.adapters.source_scene import SourceScene

        env = self.source.create_env(render=True)
        return SourceScene(self, self.source, env, overlay) if env.render_mode else super().scene(overlay)

    def map_layout(self) -> MapLayout | None:
        """Return the layout of the states in a plot, or None if they do not form a map.

        In an estimated model, the first two components of the observation are the horizontal and vertical
        axes. A third component gives one block of columns for each of its values.
        """
        if not isinstance(self.source, SampledSource):
            return super().map_layout()
        discretization = self.source.discretization
        shape = discretization.shape
        has_blocks = len(shape) == 3
        if len(shape) != 2 and (not has_blocks or shape[2] > MAX_BLOCKS):
            return None
        states: np.ndarray = np.arange(len(discretization)).reshape(*shape[:2], -1)

        # Crop to the bounding box of the cells from which a transition was sampled.
        sampled_mask = np.asarray(self.mdp.samples).any(axis=1)
        sampled_indices = np.argwhere(np.take(sampled_mask, states))
        states = states[tuple(map(slice, sampled_indices.min(axis=0), sampled_indices.max(axis=0) + 1))]

        first_labels = self.mdp.state_names[states.flat[0]].split()
        last_labels = self.mdp.state_names[states.flat[-1]].split()
        x_label, y_label = (
            f"{low.replace('=', ' from ')} to {high.partition('=')[2]}"
            for low, high in zip(first_labels[:2], last_labels, strict=False)
        )
        if has_blocks and states.shape[0] > states.shape[1]:  # narrow blocks fit side by side
            states = states.swapaxes(0, 1)
            x_label, y_label = y_label, x_label
        block_labels = [self.mdp.state_names[state].split()[-1] for state in states[0, 0]]
        return MapLayout(
            states=states.transpose(1, 2, 0)[::-1].reshape(states.shape[1], -1),
            arrows=get_arrows([self.keys.get(name, name) for name in self.mdp.action_names]),
            column_labels=block_labels if has_blocks else (),
            caption=f"Horizontal axis: {x_label}. Vertical axis: {y_label}. Arrows: the policy.",
        )
