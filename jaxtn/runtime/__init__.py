"""Backends, compilation, threads, batching and sharding."""
