"""Size limits, which are checked before any large allocation."""

LIMITS = {
    "states": 2**24,
    "state-action pairs": 2**27,
    "features": 2**24,
    "array elements": 2**29,
    "cells": 2**28,
    "derived transitions": 2**26,
    "components": 100,
    "steps": 2**28,
    "bytes": 2**31,
}


def check_limit(subject: str, count: int, unit: str) -> None:
    """Raise ``ValueError`` if ``count`` exceeds ``LIMITS[unit]``. The message starts with ``subject``."""
    if count > LIMITS[unit]:
        raise ValueError(f"{subject} would have {count:,} {unit}; the limit is {LIMITS[unit]:,}.")
