"""Key events for a window under SDL's dummy driver, in simulated time."""

import pytest

from irl_envs.drawing.window import Window, pygame

FRAME_SECONDS = 0.1


def create_key_down(name, mod=0):
    return pygame.Event(pygame.KEYDOWN, key=getattr(pygame, f"K_{name}"), mod=mod)


def create_key_up(name):
    return pygame.Event(pygame.KEYUP, key=getattr(pygame, f"K_{name}"), mod=0)


def create_key_taps(names, mod=0):
    return [event for name in names.split() for event in (create_key_down(name, mod), create_key_up(name))]


def create_idle_frames(count):
    return [[]] * count


@pytest.fixture(name="script_window")
def script_window_fixture(monkeypatch):
    """Yield a function that scripts the next window with ``*frames``, and closes it after the last one.

    A frame is a list of events to post, or a function to call. The scripting function returns a list, to
    which each displayed image is appended.
    """
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")

    def schedule_frames(*frames):
        remaining_frames = iter(frames)
        images = []

        def show_image(window, image):
            images.append(image)
            frame = next(remaining_frames, [pygame.Event(pygame.QUIT)])
            if callable(frame):
                frame()
                return
            for event in frame:
                pygame.event.post(event)

        monkeypatch.setattr(Window, "show_image", show_image)
        monkeypatch.setattr(Window, "wait_for_frame", lambda window, fps: FRAME_SECONDS)
        return images

    yield schedule_frames
    pygame.display.quit()
