"""One bundle on several providers, each in its own environment."""
