"""The array, the operator record, dispatch and the tape. Imports nothing else of minigluon."""
