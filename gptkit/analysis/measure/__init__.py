"""Step one: arrays from a bundle."""
