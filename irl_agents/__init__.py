"""Inverse reinforcement learning in tabular environments: ``import irl_agents as irl``.

``__init__.pyi`` lists the public names. Each is imported on first use.
"""

import lazy_loader

import irl_envs  # noqa: F401 (registers the environments)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
