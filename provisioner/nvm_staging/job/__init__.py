"""The lifecycle of an area, shared by `nvm-staging run` and the Slurm hooks."""
