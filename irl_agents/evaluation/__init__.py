"""Evaluation of fits: true values, held-out scores, hypothesis tests, counterfactuals and comparisons."""
