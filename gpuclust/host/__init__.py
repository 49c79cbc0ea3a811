"""The host machine, for both backends: the JIT, threads, memory, forks and messages."""
