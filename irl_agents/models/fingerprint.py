"""The sizes and hashes by which a saved fit identifies its model."""

import hashlib

import numpy as np
from scipy import sparse

from irl_envs.features import FeatureMap
from irl_envs.mdp import TabularMDP


def compute_mdp_fingerprint(mdp: TabularMDP) -> dict[str, str]:
    """Return the fingerprint of one MDP. It excludes the initial distribution."""
    valid_pair_selector = sparse.diags_array(mdp.valid_pair_mask.ravel().astype(float), format="csr")
    return compute_feature_fingerprint(mdp.feature_map, mdp.discount) | {
        "actions": str(mdp.n_actions),
        "transitions": _hash_matrix(valid_pair_selector @ mdp.transitions),
    }


def compute_feature_fingerprint(features: FeatureMap, discount: float) -> dict[str, str]:
    """Return the parts of a fingerprint that do not depend on the dynamics."""
    return {
        "states": str(features.n_states),
        "discount": repr(float(discount)),
        "features": _hash_matrix(features.input_matrix),
    }


def _hash_matrix(matrix: sparse.csr_array) -> str:
    """Hash the entries in single precision, so that platform-dependent rounding has no effect."""
    matrix = matrix.sorted_indices()  # a copy
    matrix.eliminate_zeros()
    digest = hashlib.sha256(str(tuple(map(int, matrix.shape))).encode())
    mantissas, exponents = np.frexp(matrix.data)
    rounded = np.ldexp(mantissas.astype(np.float32).astype("<f8"), exponents)
    for array in (matrix.indptr.astype("<i4"), matrix.indices.astype("<i4"), rounded):
        digest.update(array.data)
    return digest.hexdigest()
