"""The ``Demonstrations`` type, its simulation, and its validation against a model."""
