"""The log-probabilities of texts that are already written."""
