"""Log-likelihood terms: the probabilities of demonstrated choices, with their derivatives."""
