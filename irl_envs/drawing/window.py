"""A pygame window. Other modules import ``pygame`` from here, which suppresses its startup message."""

import os

from PIL import Image

from irl_envs.drawing.palette import WHITE

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # otherwise SDL intercepts SIGTERM

_REINSTALL_MESSAGE = (
    "A window requires pygame-ce, which is missing or was overwritten by the pygame package. "
    "Run pip uninstall -y pygame pygame-ce, and then pip install pygame-ce."
)
try:
    import pygame
except (ImportError, AttributeError) as error:
    raise ImportError(f"{_REINSTALL_MESSAGE} ({error})") from None
if not getattr(pygame, "IS_CE", False):
    raise ImportError(_REINSTALL_MESSAGE)

__all__ = ["FRAMES_PER_SECOND", "Window", "get_key", "is_close_event", "pygame"]

FRAMES_PER_SECOND = 40  # the refresh rate of a window that handles keyboard input
_HEADLESS_DRIVERS = ("dummy", "offscreen")


class Window:
    """A resizable window that preserves the aspect ratio of its image."""

    def __init__(self, title: str, size: tuple[int, int]) -> None:
        _initialize_display()
        self._window = pygame.Window(title, size, resizable=True, hidden=True)
        self._window.get_surface()  # may recreate the window, which would drop early key events
        self._window.show()
        self._clock = pygame.time.Clock()

    def show_image(self, image: Image.Image) -> None:
        screen = self._window.get_surface()
        surface = pygame.image.frombytes(image.tobytes(), image.size, "RGB")
        target_rect = surface.get_rect().fit(screen.get_rect())
        screen.fill(WHITE)
        screen.blit(pygame.transform.smoothscale(surface, target_rect.size), target_rect)
        self._window.flip()

    def wait_for_frame(self, fps: float) -> float:
        """Sleep until the next frame is due, and return the seconds since the previous call."""
        return self._clock.tick(fps) / 1000

    def close(self) -> None:
        self._window.destroy()


def get_key(event: pygame.Event) -> int:
    """Return the key code. Letters and digits are mapped by physical position, as on a US keyboard."""
    scancode = getattr(event, "scancode", 0)
    if pygame.KSCAN_1 <= scancode <= pygame.KSCAN_0:
        return pygame.K_0 + (scancode - pygame.KSCAN_1 + 1) % 10
    if pygame.KSCAN_A <= scancode <= pygame.KSCAN_Z:
        return pygame.K_a + scancode - pygame.KSCAN_A
    return event.key


def is_close_event(event: pygame.Event) -> bool:
    """Return whether ``event`` is the Escape key or a request to close the window."""
    is_escape = event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE
    return is_escape or event.type in (pygame.QUIT, pygame.WINDOWCLOSE)


def _initialize_display() -> None:
    advice = "Use render_mode='rgb_array' or irl watch --gif; recording requires a display."
    try:
        pygame.display.init()
    except pygame.error as error:
        raise OSError(f"There is no display to open a window on ({error}). {advice}") from None
    # SDL falls back to a headless driver by default, and would then wait for input in an invisible window.
    if pygame.display.get_driver() in _HEADLESS_DRIVERS and not os.environ.get("SDL_VIDEODRIVER"):
        pygame.display.quit()
        raise OSError(f"There is no display to open a window on. {advice}")
