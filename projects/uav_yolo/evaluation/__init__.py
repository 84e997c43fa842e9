"""The scoring protocols, the path from weights to scores, and result files."""
