"""The links of a route network, and reachability between its nodes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from irl_agents.io import labels
from irl_agents.io.indicators import IndicatorName, group_indicators
from irl_agents.io.typed_labels import TypedLabels
from irl_agents.models.table_names import find_node_indices
from irl_agents.solvers.recursive_logit import Graph
from irl_envs.compiled import compile_kernel

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Links(Graph):
    """A directed graph with node names and link features.

    Attributes:
        nodes: The names of the junctions or road segments.
        features: Shape (links, K), the features of each link.
        feature_names: The K names of the features.
        coordinates: Shape (nodes, 2), the positions for a map, or None.
    """

    nodes: Sequence[str]
    features: np.ndarray
    feature_names: Sequence[str]
    coordinates: np.ndarray | None = None

    def find_nodes(self, subject: str, nodes: Iterable[object]) -> np.ndarray:
        """Return the indices of ``nodes``. An error message starts with ``subject``."""
        texts = [labels.normalize_label(node) for node in nodes]
        indices = find_node_indices(self.nodes, texts)
        if (indices < 0).any():
            raise ValueError(f"{subject} {texts[indices.argmin()]!r} is not in the network.")
        return indices

    def select_links(self, link_mask: np.ndarray) -> "Links":
        return replace(
            self, tails=self.tails[link_mask], heads=self.heads[link_mask], features=self.features[link_mask]
        )

    def get_node_ids(self, indices: Sequence[int] | np.ndarray) -> "pd.Series":
        """Return the nodes at ``indices`` in the dtype that the table of links gave them."""
        import pandas as pd

        ids = self.nodes.ids if isinstance(self.nodes, TypedLabels) else pd.Series(list(self.nodes))
        return ids.take(indices).reset_index(drop=True)

    def table(self) -> "pd.DataFrame":
        """Return the links as ``route_network`` reads them, with indicators as categorical columns."""
        import pandas as pd

        features = dict(zip(self.feature_names, self.features.T, strict=True))
        groups = group_indicators(features)
        columns = {"state": self.get_node_ids(self.tails), "next_state": self.get_node_ids(self.heads)}
        for name, values in features.items():
            if not isinstance(name, IndicatorName):
                columns[name] = values
            elif name.column not in columns:
                indicators = groups[name.column]
                codes = sum(name.levels.index(member.level) * features[member] for member in indicators)
                columns[name.column] = pd.Categorical.from_codes(np.asarray(codes, dtype=int), name.levels)
        return pd.DataFrame(columns)

    def find_connected_pairs(self, origins: np.ndarray, destinations: np.ndarray) -> np.ndarray:
        """Return a mask of the pairs whose destination is reachable from their origin."""
        connected_mask = np.zeros(origins.size, bool)
        for pairs, ancestor_mask in self._group_by_destination(destinations):
            connected_mask[pairs] = ancestor_mask[self._condensation[0][origins[pairs]]]
        return connected_mask

    def find_usable_links(self, origins: np.ndarray, destinations: np.ndarray) -> np.ndarray:
        """Return a mask of the links on any walk between these pairs. No other link affects them."""
        components, condensation, _ = self._condensation
        used_mask = np.zeros(condensation.shape[0], bool)
        for pairs, ancestor_mask in self._group_by_destination(destinations):
            used_mask |= ancestor_mask & _find_reachable_nodes(
                condensation.indptr, condensation.indices, components[origins[pairs]]
            )
        return used_mask[components[self.tails]] & used_mask[components[self.heads]]

    @cached_property
    def _condensation(self) -> tuple[np.ndarray, sparse.csr_array, sparse.csr_array]:
        """The strongly connected component of each node, the condensation graph, and its transpose."""
        from scipy.sparse.csgraph import connected_components

        ones = np.ones(self.tails.size)
        component_count, components = connected_components(
            sparse.csr_matrix(self.build_matrix(ones)), connection="strong"
        )
        condensation = sparse.csr_array(
            (ones, (components[self.tails], components[self.heads])), shape=(component_count, component_count)
        )
        return components, condensation, condensation.T.tocsr()

    def _group_by_destination(self, destinations: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each destination component, yield its pair indices and a mask of its ancestors."""
        components, _, reverse_graph = self._condensation
        destination_components = components[destinations]
        order = np.argsort(destination_components, kind="stable")
        for pairs in np.split(order, np.flatnonzero(np.diff(destination_components[order])) + 1):
            yield (
                pairs,
                _find_reachable_nodes(
                    reverse_graph.indptr, reverse_graph.indices, destination_components[pairs[:1]]
                ),
            )


@compile_kernel
def _find_reachable_nodes(indptr: np.ndarray, indices: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Return a mask of the nodes reachable from ``origins`` in a CSR graph, by depth-first search."""
    visited_mask = np.zeros(indptr.size - 1, np.bool_)
    stack = [np.int64(origin) for origin in origins]
    while stack:
        node = stack.pop()
        if not visited_mask[node]:
            visited_mask[node] = True
            for link in range(indptr[node], indptr[node + 1]):
                stack.append(np.int64(indices[link]))
    return visited_mask
