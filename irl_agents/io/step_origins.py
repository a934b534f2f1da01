"""The step origin: the value of a log's step column that corresponds to step 0 of a finite horizon."""

import numpy as np

UNKNOWN_ORIGIN = np.iinfo(np.int64).min


def infer_step_origins(first_steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``Episodes.elapsed`` and ``Episodes.step_origins`` for a log without a step_origin column.

    Steps are 0-based or 1-based if the smallest is 0 or 1. Any other value, such as a year or an age, is
    assumed to be the origin only if every episode starts at it.

    Args:
        first_steps: Shape (E,), the step column's value in each episode's first row.
    """
    minimum = first_steps.min()
    if minimum in (0, 1):
        return first_steps - minimum, np.zeros_like(first_steps)
    if minimum == first_steps.max():
        return np.zeros_like(first_steps), first_steps
    return first_steps, np.full_like(first_steps, UNKNOWN_ORIGIN)
