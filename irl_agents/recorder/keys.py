"""The key bindings of the recorder."""

from collections.abc import Mapping

from irl_envs.drawing.window import pygame
from irl_envs.keys import ARROWS

_ARROW_SYMBOLS = dict(zip(ARROWS, "↑←↓→", strict=True))
_ARROW_LETTERS = dict(zip(ARROWS, "wasd", strict=True))
_MODIFIERS = pygame.KMOD_CTRL | pygame.KMOD_ALT | pygame.KMOD_GUI | pygame.KMOD_SHIFT

# The value of each command is its description in the legend.
FINISH = "finish and save"
UNDO = "undo a step"
DISCARD = "discard"
RELABEL = "expert / unlabeled"
PAUSE = "pause"
# Each entry is the key label in the legend, the key codes and the command.
_COMMAND_KEYS = (
    ("Enter", (pygame.K_RETURN, pygame.K_KP_ENTER), FINISH),
    ("Backspace", (pygame.K_BACKSPACE,), UNDO),
    ("X or Del", (pygame.K_x, pygame.K_DELETE), DISCARD),
    ("L", (pygame.K_l,), RELABEL),
    ("P", (pygame.K_p,), PAUSE),
)


class KeyBindings:
    """The mapping from key codes to actions and to the recorder's commands.

    Args:
        action_keys: The key name for each action name, in the order of the actions.

    Attributes:
        actions: The action index for each key code.
        commands: The command for each key code.
        legend: The description for each key label.
    """

    def __init__(self, action_keys: Mapping[str, str]) -> None:
        self.actions: dict[int, int] = {}
        self.commands: dict[int, str] = {}
        self.legend: dict[str, str] = {}
        for action, (action_name, key) in enumerate(action_keys.items()):
            key_names = [key]
            if key in ARROWS and _ARROW_LETTERS[key] not in action_keys.values():
                key_names.append(_ARROW_LETTERS[key])
            for name in key_names:
                self.actions[_get_key_code(name)] = action
            if key.isdigit():
                self.actions[_get_key_code(f"kp{key}")] = action  # the numeric keypad
            label = " or ".join(_ARROW_SYMBOLS.get(name, name.title()) for name in key_names)
            self.legend[label] = action_name
        for label, codes, command in _COMMAND_KEYS:
            self.commands |= dict.fromkeys(codes, command)
            self.legend[label] = command
        self.legend["Esc"] = "save and quit"


def is_unmodified_press(event: pygame.Event) -> bool:
    """Return whether ``event`` is a key press without Ctrl, Alt, Shift or the system key."""
    return event.type == pygame.KEYDOWN and not getattr(event, "mod", 0) & _MODIFIERS


def _get_key_code(name: str) -> int:
    return getattr(pygame, f"K_{name if len(name) == 1 else name.upper()}")
