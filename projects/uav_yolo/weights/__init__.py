"""Weights files of this package and of other projects, and the models that may be built from them."""
