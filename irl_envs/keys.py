"""Keyboard bindings for actions."""

from collections.abc import Mapping, Sequence
from string import ascii_lowercase

ARROWS = ("up", "left", "down", "right")
RESERVED_LETTERS = "lpx"  # bound to the recorder's commands
FALLBACK_KEYS = (
    *"1234567890",
    *(letter for letter in ascii_lowercase if letter not in RESERVED_LETTERS + "wasd"),
)
VALID_KEYS = (*ARROWS, "space", *FALLBACK_KEYS, *"wasd")
_ACTION_NAMES_BY_DEFAULT_KEY = {
    "up": ("up", "north", "forward"),
    "left": ("left", "west"),
    "down": ("down", "south", "back", "backward"),
    "right": ("right", "east"),
    "space": ("stay", "wait", "keep", "noop", "toggle"),
}


def assign_keys(actions: Sequence[str], *overrides: Mapping[str, str]) -> dict[str, str]:
    """Return a distinct key for each action name.

    The priority is ``overrides`` in order, then the default key of the action's name, then the first
    unused one of ``FALLBACK_KEYS``.
    """
    default_bindings = {
        action: key
        for action in actions
        for key, names in _ACTION_NAMES_BY_DEFAULT_KEY.items()
        if action.casefold() in names
    }
    validated_overrides = [_validate_bindings(bindings, actions) for bindings in overrides]
    keys: dict[str, str] = {}
    for bindings in [*validated_overrides, default_bindings]:
        for action, key in bindings.items():
            if key not in keys.values():
                keys.setdefault(action, key)
    unused_keys = [key for key in FALLBACK_KEYS if key not in keys.values()]
    unbound_actions = [action for action in actions if action not in keys]
    if len(unbound_actions) > len(unused_keys):
        raise ValueError(f"There are not enough keys for {len(actions)} actions.")
    keys |= dict(zip(unbound_actions, unused_keys, strict=False))
    return {action: keys[action] for action in actions}


def _validate_bindings(bindings: Mapping[str, str], actions: Sequence[str]) -> dict[str, str]:
    """Return ``bindings`` with action indices replaced by names, and keys in lower case."""
    keys: dict[str, str] = {}
    for raw_action, raw_key in bindings.items():
        action = str(raw_action)
        key = str(raw_key).strip().lower()
        if action not in actions and action.isdecimal() and int(action) < len(actions):
            action = actions[int(action)]
        if action not in actions:
            raise ValueError(f"Unknown action {action!r} in keys; choose from {', '.join(actions)}.")
        if key not in VALID_KEYS:
            raise ValueError(
                f"{raw_key!r} cannot be the key for {action}. Choose up, down, left, right, space, "
                "a digit, or a letter other than L, P and X, which the recorder reserves."
            )
        conflicting_actions = [other for other in keys if keys[other] == key]
        if conflicting_actions:
            raise ValueError(f"{conflicting_actions[0]} and {action} both have the key {key}.")
        keys[action] = key
    return keys
