"""From prompts to completions: sequences, their scheduler, and how each token is chosen."""
