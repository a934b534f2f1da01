"""Playback of a policy or of demonstrations, in a window or as a GIF."""
