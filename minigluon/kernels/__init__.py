"""Machine code: two kernel generators, the CPUs that they target, and the JIT that loads them."""
