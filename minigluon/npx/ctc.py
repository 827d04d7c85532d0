"""npx/ctc"""

__all__: list[str] = []
