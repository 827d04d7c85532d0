"""np/linalg"""

__all__: list[str] = []
