"""The recursive logit route choice model, solved for many destinations with one factorization.

With deterministic transitions and discount 1, ``z = exp(V)`` solves ``(I - M) z = b``, where ``M`` holds the
exponential of each link's reward. If stopping at the destination is optional, only ``b`` depends on the
destination. See Fosgerau, Frejinger and Karlström (2013).

On long trips ``z`` underflows or overflows. The system is then rescaled by ``exp(potential)``, for a
potential close to ``V``, and the new factorization is reused for nearby destinations.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import sparse

from irl_agents.solvers.dynamics import get_csr_arrays
from irl_agents.solvers.parallel import count_cores, map_in_threads
from irl_agents.solvers.sparse_lu import SparseLU
from irl_agents.solvers.undiscounted import UnboundedError
from irl_envs.compiled import compile_kernel

BLOCK_SIZE = 64  # destinations solved together
MAX_BLOCKS_PER_TASK = 8  # per thread task, which Ctrl-C cannot interrupt
MAX_Z = 1e250  # z is kept in (1 / MAX_Z, MAX_Z), which leaves headroom for flows and features
MAX_RESCALINGS = 200  # per destination; each shifts the potential by up to log(MAX_Z)

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Graph:
    """A directed graph with links from ``tails`` to ``heads``, sorted by tail and then by head."""

    n_nodes: int
    tails: np.ndarray
    heads: np.ndarray

    @cached_property
    def link_offsets(self) -> np.ndarray:
        """The CSR row pointers: the links of node ``i`` range from entry ``i`` to entry ``i + 1``."""
        return np.searchsorted(self.tails, np.arange(self.n_nodes + 1))

    def find_links(self, tails: np.ndarray, heads: np.ndarray) -> np.ndarray:
        """Return the index of the link between each pair of nodes, or -1 if there is none."""
        link_keys = self.tails.astype(np.int64) * self.n_nodes + self.heads
        query_keys = tails.astype(np.int64) * self.n_nodes + heads
        indices = np.searchsorted(link_keys, query_keys)
        return np.where(np.append(link_keys, -1)[indices] == query_keys, indices, -1)

    def build_matrix(self, entries: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((entries, self.heads, self.link_offsets), shape=(self.n_nodes,) * 2)

    def compute_factors(self, entries: np.ndarray) -> SparseLU:
        """Factorize ``I - M``, where ``M`` has one of ``entries`` for each link."""
        return SparseLU(
            get_csr_arrays(self.build_matrix(entries)), np.arange(self.n_nodes, dtype=np.uint32), 1.0
        )

    @cached_property
    def node_ranks(self) -> np.ndarray:
        """The position of each node in the LU ordering, in which consecutive nodes tend to be close."""
        return self.compute_factors(0.9 / np.diff(self.link_offsets)[self.tails]).permutation


class ODPairs:
    """Q connected origin-destination pairs, grouped into blocks of nearby destinations."""

    def __init__(self, graph: Graph, origins: np.ndarray, destinations: np.ndarray) -> None:
        unique_destinations = np.flatnonzero(np.bincount(destinations, minlength=graph.n_nodes))
        unique_destinations = unique_destinations[np.argsort(graph.node_ranks[unique_destinations])]
        positions = np.zeros(graph.n_nodes, np.int32)
        positions[unique_destinations] = np.arange(unique_destinations.size)
        block_indices = positions[destinations] // BLOCK_SIZE
        order = np.argsort(
            block_indices.astype(np.min_scalar_type(unique_destinations.size)), kind="stable"
        ).astype(np.int32)
        self.size = origins.size
        self.blocks = [
            _Block(
                unique_destinations[index * BLOCK_SIZE : (index + 1) * BLOCK_SIZE],
                pair_indices,
                origins[pair_indices],
                positions[destinations[pair_indices]] % BLOCK_SIZE,
            )
            for index, pair_indices in enumerate(np.split(order, np.bincount(block_indices).cumsum()[:-1]))
            if pair_indices.size
        ]


class RecursiveLogit:
    """The model for given link ``rewards``. Raises ``UnboundedError`` if the soft values diverge."""

    def __init__(self, graph: Graph, rewards: np.ndarray) -> None:
        self.graph = graph
        self.rewards = rewards
        self._unscaled_system = _ScaledSystem(graph, rewards, np.zeros(graph.n_nodes))

    def compute_values(self, od_pairs: ODPairs) -> np.ndarray:
        """Return the soft value (Q,) of each pair: the log-sum-exp of the rewards of its walks."""
        values = np.empty(od_pairs.size)

        def compute_block(system: _ScaledSystem, block: _Block, z: np.ndarray) -> None:
            shifts = system.potential[block.origins] - system.potential[block.destinations][block.columns]
            values[block.pair_indices] = shifts + np.log(z[system.get_origin_indices(block)])

        self._map_blocks(od_pairs, compute_block)
        return values

    def compute_moments(
        self, od_pairs: ODPairs, features: np.ndarray, coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return two moments of the sum of the link ``features`` (links, K) along a walk.

        Returns:
            The mean for each pair, of shape (Q, K), and the sum of the pairs' covariance matrices weighted by
            ``coefficients`` (Q,), of shape (K, K).
        """
        means = np.empty((od_pairs.size, features.shape[1]))

        def compute_block(system: _ScaledSystem, block: _Block, z: np.ndarray) -> np.ndarray:
            links = system.tails, system.heads
            origin_indices = system.get_origin_indices(block)
            block_coefficients = coefficients[block.pair_indices]
            adjoint = system.solve_adjoint(block, z, block_coefficients)
            half_flows = _compute_link_flows(*links, system.entries, adjoint, z) / 2
            half_moment = (features.T * half_flows) @ features
            derivative = np.empty(z.shape)
            block_means = np.empty((features.shape[1], block.pair_indices.size))
            for index, column in enumerate(features.T):
                _multiply_links(*links, system.entries * column, z, derivative)
                system.factors.solve_permuted(derivative)
                block_means[index] = derivative[origin_indices]
                half_moment[index] += (
                    _compute_link_flows(*links, system.entries, adjoint, derivative) @ features
                )
            block_means /= z[origin_indices]
            means[block.pair_indices] = block_means.T
            return half_moment + half_moment.T - (block_means * block_coefficients) @ block_means.T

        return means, np.sum(self._map_blocks(od_pairs, compute_block), axis=0)

    def compute_flows(self, od_pairs: ODPairs, demand: np.ndarray) -> np.ndarray:
        """Return the expected flow on each link, given the ``demand`` (Q,) of each pair."""

        def compute_block(system: _ScaledSystem, block: _Block, z: np.ndarray) -> np.ndarray:
            adjoint = system.solve_adjoint(block, z, demand[block.pair_indices])
            return _compute_link_flows(system.tails, system.heads, system.entries, adjoint, z)

        return sum(self._map_blocks(od_pairs, compute_block), np.zeros(self.rewards.size))

    def sample_walks(self, od_pairs: ODPairs, rng: np.random.Generator) -> list[np.ndarray]:
        """Sample one walk for each pair, as an array of nodes."""
        walks: list[np.ndarray] = [np.empty(0, int)] * od_pairs.size
        seed = int(rng.integers(2**63))

        def sample_block(system: _ScaledSystem, block: _Block, z: np.ndarray) -> None:
            block_rng = np.random.default_rng([seed, block.pair_indices[0]])
            links = self.graph.link_offsets, self.graph.heads, system.entries, system.factors.permutation
            for pair_index, origin, column in zip(
                block.pair_indices, block.origins, block.columns, strict=True
            ):
                walks[pair_index] = _sample_walk(*links, z, column, origin, block_rng)

        self._map_blocks(od_pairs, sample_block)
        return walks

    def _map_blocks(
        self, od_pairs: ODPairs, function: Callable[["_ScaledSystem", "_Block", np.ndarray], Result]
    ) -> list[Result]:
        blocks = od_pairs.blocks
        blocks_per_core = -(-len(blocks) // count_cores())  # ceiling division
        batch_size = int(np.clip(blocks_per_core, 1, MAX_BLOCKS_PER_TASK))
        batches = [blocks[start : start + batch_size] for start in range(0, len(blocks), batch_size)]
        results = map_in_threads(
            lambda batch: [function(*solved_block) for solved_block in self._solve_blocks(batch)], batches
        )
        return [result for batch in results for result in batch]

    def _solve_blocks(self, blocks: list["_Block"]) -> Iterator[tuple["_ScaledSystem", "_Block", np.ndarray]]:
        """Solve each destination once, under a scaling that keeps ``z`` in range at its origins."""
        system = self._unscaled_system
        for block in blocks:
            rescaling_count = 0
            while True:
                z = system.solve(block.destinations)
                origin_z = z[system.get_origin_indices(block)]
                out_of_range_mask = (
                    np.bincount(block.columns, ~((origin_z > 1 / MAX_Z) & (origin_z < MAX_Z))) > 0
                )
                if not out_of_range_mask.all():
                    valid_z = np.ascontiguousarray(z[:, ~out_of_range_mask]) if out_of_range_mask.any() else z
                    if system.has_overflow:
                        valid_z = np.nan_to_num(valid_z, copy=False, posinf=0)
                    yield system, block.select_destinations(~out_of_range_mask), valid_z
                if not out_of_range_mask.any():
                    break
                rescaling_count = rescaling_count + 1 if out_of_range_mask.all() else 1
                if rescaling_count > MAX_RESCALINGS:
                    raise _create_unbounded_error()
                reference_z = np.nan_to_num(
                    z[system.factors.permutation, out_of_range_mask.argmax()], nan=MAX_Z
                )
                potential = system.potential + np.log(reference_z.clip(1 / MAX_Z, MAX_Z))
                system = _ScaledSystem(self.graph, self.rewards, potential)
                block = block.select_destinations(out_of_range_mask)


@dataclass(frozen=True, eq=False)
class _Block:
    """The pairs that share a block of ``destinations``. ``columns`` indexes each pair's destination."""

    destinations: np.ndarray
    pair_indices: np.ndarray
    origins: np.ndarray
    columns: np.ndarray

    def select_destinations(self, destination_mask: np.ndarray) -> "_Block":
        if destination_mask.all():
            return self
        pair_mask = destination_mask[self.columns]
        columns = (destination_mask.cumsum() - 1)[self.columns[pair_mask]]
        return _Block(
            self.destinations[destination_mask],
            self.pair_indices[pair_mask],
            self.origins[pair_mask],
            columns,
        )


class _ScaledSystem:
    """The system rescaled by ``exp(potential)``. Its arrays have one row per node, in the LU ordering."""

    def __init__(self, graph: Graph, rewards: np.ndarray, potential: np.ndarray) -> None:
        with np.errstate(over="ignore"):
            self.entries = np.exp(rewards + (potential[graph.heads] - potential[graph.tails]))
        try:
            self.factors = graph.compute_factors(self.entries)
        except RuntimeError:  # singular system: some cycle has zero cost
            raise _create_unbounded_error() from None
        if not self.factors.series_converges:
            raise _create_unbounded_error()
        self.potential = potential
        self.has_overflow = False
        self.tails = self.factors.permutation[graph.tails]
        self.heads = self.factors.permutation[graph.heads]

    def solve(self, destinations: np.ndarray) -> np.ndarray:
        z = np.zeros((self.potential.size, destinations.size))
        z[self.factors.permutation[destinations], np.arange(destinations.size)] = 1
        self.factors.solve_permuted(z)
        self.has_overflow |= not z.max() < np.inf
        return z

    def solve_adjoint(self, block: _Block, z: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Return the gradient of ``coefficients @ log(z[origins])`` with respect to the right-hand side."""
        origin_indices = self.get_origin_indices(block)
        flat_indices = np.ravel_multi_index(origin_indices, z.shape)
        adjoint = np.bincount(flat_indices, coefficients / z[origin_indices], z.size).reshape(z.shape)
        self.factors.solve_permuted(adjoint, transposed=True)
        return adjoint

    def get_origin_indices(self, block: _Block) -> tuple[np.ndarray, np.ndarray]:
        return self.factors.permutation[block.origins], block.columns


def _create_unbounded_error() -> UnboundedError:
    return UnboundedError(
        "The soft values are unbounded at these weights: a cycle has a non-negative reward plus entropy, so "
        "trips would never end. Every cycle of the network needs a cost."
    )


@compile_kernel
def _multiply_links(
    tails: np.ndarray, heads: np.ndarray, entries: np.ndarray, z: np.ndarray, result: np.ndarray
) -> None:
    """Write ``M @ z`` to ``result``, where ``M`` has one of ``entries`` for each link."""
    result[:] = 0
    for link in range(entries.size):
        tail = np.uint64(tails[link])
        head = np.uint64(heads[link])
        entry = entries[link]
        if entry != 0:
            for column in range(z.shape[1]):
                result[tail, column] += entry * z[head, column]


@compile_kernel
def _compute_link_flows(
    tails: np.ndarray, heads: np.ndarray, entries: np.ndarray, adjoint: np.ndarray, z: np.ndarray
) -> np.ndarray:
    """Return ``entries[link] * (adjoint[tail] @ z[head])`` for each link."""
    flows = np.empty(entries.size)
    for link in range(entries.size):
        tail = np.uint64(tails[link])
        head = np.uint64(heads[link])
        total = 0.0
        for column in range(z.shape[1]):
            total += adjoint[tail, column] * z[head, column]
        flows[link] = entries[link] * total if entries[link] else 0
    return flows


@compile_kernel
def _sample_walk(
    link_offsets: np.ndarray,
    heads: np.ndarray,
    entries: np.ndarray,
    permutation: np.ndarray,
    z: np.ndarray,
    column: int,
    origin: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample a walk. A node's ``z`` is the sum of one term per link and, at the destination, a stop term."""
    nodes = [np.int64(origin)]
    stopped = False
    while not stopped:
        node = nodes[-1]
        remaining_mass = rng.random() * z[permutation[node], column]
        stopped = True
        for link in range(link_offsets[node], link_offsets[node + 1]):
            remaining_mass -= entries[link] * z[permutation[heads[link]], column]
            if remaining_mass < 0:
                nodes.append(np.int64(heads[link]))
                stopped = False
                break
    return np.array(nodes)
