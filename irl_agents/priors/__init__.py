"""Prior distributions of the reward weights and the lapse rate."""
