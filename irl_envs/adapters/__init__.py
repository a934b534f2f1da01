"""Conversion of third-party Gymnasium environments to tabular ones."""
