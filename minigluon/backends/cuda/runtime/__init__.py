"""Running on a GPU: its memory, its arrays, and programs that replay as CUDA graphs."""
