"""Step two: statistics, as pure functions of arrays."""
