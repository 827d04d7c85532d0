"""What `hybridize()` does: trace `forward`, cache the graph, and guard the cache."""
