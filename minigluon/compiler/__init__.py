"""From a graph to running machine code: passes, lowering, the memory plan and the thread pool."""
