"""Each family behind the same methods. They run in workers, in their own environments."""
