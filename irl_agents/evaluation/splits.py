"""Split demonstrations into training and test sets, grouped by demonstrator, episode or task."""

from collections.abc import Iterator

import numpy as np

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import get_clusters, get_expert_mask, require_episodes
from irl_agents.io.labels import normalize_label
from irl_envs import checks
from irl_envs.sampling import Seed

Split = tuple[Demonstrations, Demonstrations]  # the training set and the test set


def train_test_split(
    demos: Demonstrations,
    share: float = 0.2,
    *,
    seed: Seed = 0,
    test: str | None = None,
    by: str | None = None,
) -> Split:
    """Split demonstrations into a training set and a test set, at random or by a column.

    A random split holds out whole groups: demonstrators if ``demos`` names several, and otherwise episodes.
    Only groups with expert episodes are drawn, so all other unlabeled episodes stay in the training set.

    Args:
        demos: The demonstrations.
        share: The fraction of the groups to hold out. Each set gets at least one group.
        seed: The seed of the random split.
        test: If given, hold out the rows whose split has this value, ignoring case. The split is read from
            the ``split`` column, or from the one that ``columns={"split": name}`` selected.
        by: ``"task"`` makes the tasks the groups. A demonstrator can then occur in both sets.

    Returns:
        The training set and the test set.

    Raises:
        ValueError: If there are fewer than two groups, or if ``test`` matches every row or no row.

    Example:
        >>> import irl_agents as irl
        >>> demos = irl.Demonstrations.from_arrays([[0, 1]] * 10, [[0]] * 10)
        >>> train, test = irl.train_test_split(demos, 0.3)
        >>> len(train), len(test)
        (7, 3)
    """
    require_episodes(demos)
    if test is not None:
        values = sorted(set(demos.splits))
        test_values = [value for value in values if value.casefold() == normalize_label(test).casefold()]
        test_mask = np.isin(demos.splits, test_values)
        if test_mask.all() or not test_mask.any():
            raise ValueError(
                f"The split must be {test!r} in some rows and not in others, but its values are {values[:8]}."
            )
        return demos.where(~test_mask), demos.where(test_mask)
    ranks, group_count = _shuffle_groups(demos, seed, by)
    fraction = checks.validate_number("share", share, maximum=1)
    test_count = np.clip(round(fraction * group_count), 1, group_count - 1)
    test_mask = (ranks >= 0) & (ranks < test_count)
    return demos[~test_mask], demos[test_mask]


def split_into_folds(
    demos: Demonstrations, fold_count: int, seed: Seed, by: str | None = None
) -> Iterator[Split]:
    """Yield ``fold_count`` splits that hold out each group once, or one for each group if there are fewer."""
    ranks, group_count = _shuffle_groups(demos, seed, by)
    fold_count = min(checks.validate_integer("folds", fold_count, minimum=2), group_count)
    for fold in range(fold_count):
        test_mask = (ranks >= 0) & (ranks % fold_count == fold)
        yield demos[~test_mask], demos[test_mask]


def _shuffle_groups(demos: Demonstrations, seed: Seed, by: str | None) -> tuple[np.ndarray, int]:
    """Permute the groups that have expert episodes.

    Returns:
        The rank (E,) of each episode's group, which is -1 for the other groups, and the number of ranks.
    """
    expert_mask = get_expert_mask(demos)
    _, group_type = get_clusters(demos[expert_mask])
    groups = get_clusters(demos)[0] if group_type == "performer" else np.arange(len(demos))
    if by is not None:
        checks.validate_choice("unit to hold out", by, ["task"])
        if not demos.tasks.all() or len(set(demos.tasks[expert_mask])) < 2:
            raise ValueError("Holding out tasks needs at least two of them, and a task for every episode.")
        groups = np.unique(demos.tasks, return_inverse=True)[1]
    expert_groups = np.unique(groups[expert_mask])
    if expert_groups.size < 2:
        raise ValueError("Holding out episodes needs at least two of them; split by a column instead.")
    ranks = np.full(groups.max() + 1, -1)
    ranks[expert_groups] = np.random.default_rng(seed).permutation(expert_groups.size)
    return ranks[groups], expert_groups.size
