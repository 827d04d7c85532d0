"""Generators of GPU kernels, in the LLVM IR of the CPU's builder and pointwise emitter."""
