"""Step three: figures from statistics."""
