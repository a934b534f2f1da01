"""Plots of rewards and learning curves. They use Matplotlib and need no display."""
