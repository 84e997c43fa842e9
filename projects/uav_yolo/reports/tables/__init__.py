"""Comparison tables: their plans, the papers' quoted results, and the output formats."""
