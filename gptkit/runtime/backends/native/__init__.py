"""int8 and int4 on the CPU: the block traced to instructions, and the C that runs them."""
