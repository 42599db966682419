"""Each benchmark beside its baseline; docs/benchmarks.md gives the method."""
