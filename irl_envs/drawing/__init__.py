"""Rendering of environments. Pillow draws without a display; only ``window`` requires pygame."""
