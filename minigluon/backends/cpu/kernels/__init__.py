"""Kernel generators, which emit LLVM IR, and the planners that choose their loops."""
