"""Rendering of episodes as a sequence of frames."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from irl_agents.data.collecting import CollectedEpisode
from irl_agents.data.demonstrations import Demonstrations
from irl_envs.drawing.overlay import Overlay
from irl_envs.drawing.palette import WHITE
from irl_envs.drawing.panel import attach_panel, format_progress
from irl_envs.env import TabularEnv


class FrameSequence:
    """One frame for each row of ``demos``, rendered on demand.

    Args:
        env: The environment that renders the states.
        demos: The episodes, with state and action indices.
        title: The heading of the side panel.
        overlays: One overlay for each reward to show.
        real_episodes: The same episodes, if they ran in the original environment. It then replays them
            to render the exact frames.
        posteriors: Shape (N, C), the probability of each of C rewards at each row. The overlay of the most
            probable one is shown.
    """

    def __init__(
        self,
        env: TabularEnv,
        demos: Demonstrations,
        title: str,
        overlays: Sequence[Overlay],
        real_episodes: Sequence[CollectedEpisode] = (),
        posteriors: np.ndarray | None = None,
    ) -> None:
        self.demos = demos
        self.has_overlay = bool(overlays)
        self._title = title
        self._real_episodes = real_episodes
        self._posteriors = posteriors
        self._base_scene = env.scene()
        self._overlay_scenes = [env.scene(overlay) for overlay in overlays] or [self._base_scene]
        self._scene_size = self._overlay_scenes[0].picture(demos.states[:1].tolist()).size
        if real_episodes:
            self._rewards = np.concatenate([[*episode.rewards, 0] for episode in real_episodes])
        else:
            actions = demos.actions % env.mdp.n_actions  # maps NO_ACTION to a valid index
            self._rewards = env.sample_rewards(demos.states, actions, np.roll(demos.states, -1))

    def __len__(self) -> int:
        return self.demos.states.size

    def render_frame(
        self, row: int, *, show_overlay: bool = True, key_legend: dict[str, str] | None = None, note: str = ""
    ) -> Image.Image:
        """Render the state at ``row`` of the demonstrations, with the side panel."""
        demos = self.demos
        episode = demos.episode_indices[row]
        first_row = demos.offsets[episode]
        fields = {
            "Episode": demos.names[episode],
            **format_progress(self._rewards[first_row:row].tolist(), demos.lengths[episode] - 1),
        }
        if any(demos.performers):
            fields["Performer"] = demos.performers[episode]
        if not demos.labelled.all():
            fields["Label"] = "expert" if demos.labelled[episode] else "unlabeled"
        component = 0
        if self._posteriors is not None:
            component = int(self._posteriors[row].argmax())
            fields["Active"] = f"reward {component} ({self._posteriors[row, component]:.0%})"
        scene = self._overlay_scenes[component] if show_overlay else self._base_scene
        if self._real_episodes and hasattr(scene, "render_real_frame"):
            seed, states, actions, _ = self._real_episodes[episode]
            step = row - first_row
            image = scene.render_real_frame(seed, actions[:step], states[step])
        else:
            image = scene.picture(demos.states[first_row : row + 1].tolist())
        # Pad to a fixed size, so that hiding the overlay's legend does not shift the scene.
        padded_image = Image.new("RGB", self._scene_size, WHITE)
        padded_image.paste(image)
        return attach_panel(padded_image, self._title, fields, key_legend or {}, note)
