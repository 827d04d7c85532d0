"""The runtime: the call table, the thread pool, the allocator, the JIT and its cache."""
