"""Real areas, a real Slurm cluster and an emulated slow PFS, for tests and benchmarks."""
