"""Data parallelism on MPI. It sits below the layers and samplers that use it."""
