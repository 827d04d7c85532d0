"""The optional packages, and how to get them."""

from __future__ import annotations

EXTRAS = {
    "pillow": "image",
    "scipy": "special",
    "onnx": "onnx",
    "huggingface-hub": "hub",
    "mpi4py": "mpi",
    "cuda-bindings": "cuda",
    "nvidia-cublas": "cuda",
    "nvidia-cudnn-cu13": "cuda",
}


def how_to_install(package: str) -> str:
    """Return the pip command. It names the package, since no index has minigluon's extras."""
    return f"pip install {package} (it is in minigluon[{EXTRAS[package]}])"
