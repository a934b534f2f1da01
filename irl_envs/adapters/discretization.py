"""Discretization of observations on a regular grid: one cell per integer, and bins for real values."""

import math
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

from irl_envs import checks
from irl_envs.limits import check_limit

DEFAULT_CELL_COUNT = 2500
MIN_RECOMMENDED_BINS = 10
MAX_FINITE_BOUND = 1e9  # some environments declare the largest float in place of infinity
MIN_OBSERVED_FRACTION = 0.25  # of a declared range; a smaller one leaves most bins empty
RANGE_QUANTILES = (0.001, 0.999)

Observation: TypeAlias = (
    float | np.ndarray | tuple["Observation", ...] | list["Observation"] | dict[str, "Observation"]
)


class Discretization:
    """A grid of equal-width bins. Values outside its bounds are assigned to the outermost bins.

    Attributes:
        low: Shape (axes,), the lower bounds.
        high: Shape (axes,), the upper bounds, which are exclusive on integer axes.
        integer_mask: Shape (axes,), whether each axis is integer-valued.
        shape: The number of bins on each axis.
    """

    def __init__(self, space: gym.Space[Any], bins: int | Sequence[int] | None) -> None:
        lows, highs, integer_flags = zip(*_list_axes(space), strict=True)
        self.low = np.array(lows)
        self.high = np.array(highs)
        self.integer_mask = np.array(integer_flags)
        self._declared_low = self.low
        self._declared_high = self.high
        real_axis_count = int((~self.integer_mask).sum())
        if bins is not None and not real_axis_count:
            raise ValueError(f"bins={bins!r} requires real-valued observations, but their space is {space}.")
        default_bins = max(round(DEFAULT_CELL_COUNT ** (1 / max(real_axis_count, 1))), 2)
        counts = np.array(default_bins if bins is None else bins, dtype=object)
        if counts.ndim == 0:
            counts = counts.repeat(real_axis_count)
        if len(counts) != real_axis_count:
            raise ValueError(
                f"bins has {len(counts)} entries, but an observation has {real_axis_count} "
                "real-valued components."
            )
        sizes = np.where(self.integer_mask, self.high - self.low, 0).astype(int)
        sizes[~self.integer_mask] = [checks.validate_integer("bins", count) for count in counts]
        self.shape = tuple(sizes.tolist())

    def __len__(self) -> int:
        return math.prod(self.shape)

    def check_size(self, env_name: str, max_states: int) -> None:
        """Raise ValueError if the cell count exceeds ``max_states`` or the package's limit."""
        cell_count = math.prod(self.shape)
        if cell_count > max_states:
            raise ValueError(
                f"{env_name} would have {cell_count:,} states, more than max_states={max_states:,}. "
                "Use fewer bins or a smaller observation, or increase max_states."
            )
        check_limit(env_name, cell_count, "states")

    def warn_if_coarse(self, env_name: str) -> None:
        """Warn if a real-valued axis has fewer than ``MIN_RECOMMENDED_BINS`` bins."""
        counts = np.array(self.shape)[~self.integer_mask]
        if counts.size and counts.min() < MIN_RECOMMENDED_BINS:
            warnings.warn(
                f"Observations of {env_name} have {counts.size} real-valued components, so each gets only "
                f"{counts.min()} bins, which may be too coarse for a good policy. Set bins to a list, with 1 "
                "for each unimportant component.",
                stacklevel=4,
            )

    def fill_missing_bounds(self, points: np.ndarray) -> None:
        """Replace infinite bounds by the ``RANGE_QUANTILES`` of ``points`` (N, axes)."""
        low, high = np.quantile(points, RANGE_QUANTILES, axis=0)
        self.low = np.where(self.low > -MAX_FINITE_BOUND, self.low, low)
        self.high = np.where(self.high < MAX_FINITE_BOUND, self.high, high)
        vars(self).pop("_axis_parameters", None)

    def correct_bounds(self, points: np.ndarray) -> bool:
        """Replace the declared bounds that ``points`` (N, axes) contradict by the observed range.

        A range is too wide if the points span less than ``MIN_OBSERVED_FRACTION`` of it. It is too narrow if
        their ``RANGE_QUANTILES`` exceed a declared bound by more than one bin.

        Returns:
            Whether any bound changed.
        """
        minimum, maximum = points.min(axis=0), points.max(axis=0)
        low, high = np.quantile(points, RANGE_QUANTILES, axis=0)
        binned_mask = ~self.integer_mask & (np.array(self.shape) > 1) & (maximum > minimum)
        too_wide_mask = binned_mask & (maximum - minimum < MIN_OBSERVED_FRACTION * (self.high - self.low))
        excess = np.maximum(self._declared_low - low, high - self._declared_high)
        too_narrow_mask = binned_mask & (excess > self._widths)
        self.low = np.select([too_wide_mask, too_narrow_mask], [minimum, low], self.low)
        self.high = np.select([too_wide_mask, too_narrow_mask], [maximum, high], self.high)
        vars(self).pop("_axis_parameters", None)
        return bool((too_wide_mask | too_narrow_mask).any())

    def find_cells(self, points: np.ndarray) -> np.ndarray:
        """Return the flat cell index of each of ``points`` (..., axes)."""
        bin_indices = np.floor((points - self.low) / self._widths).astype(int)
        return np.asarray(np.ravel_multi_index(tuple(bin_indices.T), self.shape, mode="clip"))

    def find_cell(self, point: Sequence[float]) -> int:
        """Return the flat cell index of one point, without the array overhead of ``find_cells``."""
        cell = 0
        for value, (low, width, size) in zip(point, self._axis_parameters, strict=True):
            if not math.isfinite(value):
                raise ValueError(f"The observations must be finite, but one is {list(point)}.")
            cell = cell * size + min(max(math.floor((float(value) - low) / width), 0), size - 1)
        return cell

    def format_labels(self, axis: int) -> list[str]:
        """Return a label for each bin of ``axis``: its integer value, or its center."""
        width = self._widths[axis]
        is_integer = self.integer_mask[axis]
        offset = 0.0 if is_integer else 0.5
        values = self.low[axis] + width * (np.arange(self.shape[axis]) + offset)
        decimals = 0 if is_integer else max(1 - math.floor(math.log10(width)), 0)
        return [f"{value:.{decimals}f}" for value in values]

    @cached_property
    def _axis_parameters(self) -> list[tuple[float, float, int]]:
        return list(zip(self.low.tolist(), self._widths.tolist(), self.shape, strict=True))

    @property
    def _widths(self) -> np.ndarray:
        return np.where(self.high > self.low, self.high - self.low, 1) / self.shape


def flatten_observation(observation: Observation) -> list[float]:
    """Flatten an observation. The values of a dictionary are ordered by key."""
    if isinstance(observation, dict):
        observation = [observation[name] for name in sorted(observation)]
    if isinstance(observation, tuple | list):
        return [number for part in observation for number in flatten_observation(part)]
    return observation.ravel().tolist() if isinstance(observation, np.ndarray) else [observation]


def _list_axes(space: gym.Space[Any]) -> list[tuple[float, float, bool]]:
    """Return (low, high, is_integer) for each axis of ``space``. On an integer axis, high is exclusive."""
    if isinstance(space, gym.spaces.Dict):
        return [axis for name in sorted(space) for axis in _list_axes(space[name])]
    if isinstance(space, gym.spaces.Tuple):
        return [axis for part in space for axis in _list_axes(part)]
    is_integer = True
    if isinstance(space, gym.spaces.Discrete):
        low, high = space.start, space.start + space.n
    elif isinstance(space, gym.spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec
    elif isinstance(space, gym.spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.full(space.shape, 2)
    elif isinstance(space, gym.spaces.Box):
        is_integer = not np.issubdtype(str(space.dtype), np.floating)
        low = space.low
        high = space.high.astype(float) + (1 if is_integer else 0)
    else:
        raise ValueError(
            f"The observation space {space} cannot be discretized. If the environment is deterministic, set "
            "explore to a function that describes its state. Otherwise reduce the observations to a few "
            "numbers with gymnasium.wrappers.TransformObservation."
        )
    return [
        (float(minimum), float(maximum), is_integer)
        for minimum, maximum in zip(np.ravel(low), np.ravel(high), strict=True)
    ]
