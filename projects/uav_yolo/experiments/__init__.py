"""The runs behind a table: which are missing, their execution on GPUs or through Slurm, and their results."""
