"""Learn the two-goals reward from five demonstrations, score it, and save it with a plot."""

import gymnasium as gym

import irl_agents as irl

env = gym.make("irl_envs:TwoGoals-v0")
true_reward = env.get_wrapper_attr("true_reward")

expert = irl.solve(env, true_reward)
demos = irl.rollout(env, expert.policy, episodes=5, steps=500, seed=0)

fit = irl.max_margin(env, demos)  # uses the model and the demonstrations, but not the true reward

scorer = irl.Yardstick(env, true_reward)
print(f"{fit.planner_calls} planner calls; the optimal value is {scorer.optimal:.4f}")
print(f"the value of the mixture is {scorer.value(fit.policy):.4f}")
print(f"the value of its policy nearest the expert is {scorer.value(fit.single_policy):.4f}")

fit.save("two-goals.npz")
irl.plot_fit(env, fit, "two-goals.png", demos)
print("saved two-goals.npz and two-goals.png")
