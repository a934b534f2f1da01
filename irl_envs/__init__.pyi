from .adapters.conversion import from_gymnasium as from_gymnasium
from .adapters.learned_reward import LearnedReward as LearnedReward
from .drawing.tiles import Tile as Tile
from .env import TabularEnv as TabularEnv
from .env import world_of as world_of
from .grid import grid_moves as grid_moves
from .layout import MapLayout as MapLayout
from .mdp import TabularMDP as TabularMDP
from .mdp import as_mdp as as_mdp
from .names import Axes as Axes
from .registry import vectorised as vectorised
from .vector import TabularVectorEnv as TabularVectorEnv

WORLD_IDS: tuple[str, ...]
