"""Environment ids whose version differs among the supported releases of Gymnasium."""

import gymnasium as gym

CLIFF_WALKING_ID = max(name for name in gym.registry if name.startswith("CliffWalking-v"))
