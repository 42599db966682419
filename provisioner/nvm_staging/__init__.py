"""A burst buffer for Slurm: stages a job's writes in DRAM and SSD on their way to the PFS."""

__version__ = "0.1.0"
