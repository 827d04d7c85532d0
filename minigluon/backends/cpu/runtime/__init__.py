"""What runs kernels: the call table, threads, memory, the JIT and its cache."""
