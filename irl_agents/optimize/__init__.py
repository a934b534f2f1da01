"""Objectives over named parameter blocks, and the optimizer that maximizes them."""
