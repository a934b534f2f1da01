"""imitation's finite-horizon ``MCEIRL`` with a linear reward: one gradient step, or a complete fit."""

from functools import partial

import numpy as np
import torch
from imitation.algorithms.mce_irl import MCEIRL
from imitation.rewards.reward_nets import BasicRewardNet
from seals.base_envs import TabularModelPOMDP

from benchmarks.timing import Job


class Iteration:
    def __init__(
        self,
        transitions: np.ndarray,
        features: np.ndarray,
        discount: float,
        initial: np.ndarray,
        expert_visits: np.ndarray,
        horizon: int,
    ) -> None:
        self.discount = discount
        self.expert_visits = expert_visits
        self.env = TabularModelPOMDP(
            transition_matrix=transitions,
            observation_matrix=features.astype(np.float32),
            reward_matrix=np.zeros(initial.size),
            horizon=horizon,
            initial_state_dist=initial,
        )

    def prepare_job(self) -> Job:
        # `train(max_iter=1)` would add a final planning pass, which is not part of an iteration.
        step = partial(self._create_learner()._train_step, torch.as_tensor(self.env.observation_matrix))
        return lambda: step()[1]

    def _create_learner(self) -> MCEIRL:
        env = self.env
        reward = BasicRewardNet(env.observation_space, env.action_space, use_action=False, hid_sizes=[])
        for weights in reward.parameters():
            torch.nn.init.zeros_(weights)
        return MCEIRL(self.expert_visits, env, reward, np.random.default_rng(0), discount=self.discount)


class Training(Iteration):
    """A complete fit with the default settings. The output is the learned reward."""

    def prepare_job(self) -> Job:
        learner = self._create_learner()
        states = torch.as_tensor(self.env.observation_matrix)
        learner.log_interval = None

        def train_reward() -> np.ndarray:
            learner.train()
            return learner.reward_net(states, None, None, None).detach().numpy()

        return train_reward
