"""One module for each command.

A module's docstring is the command's help. It defines `configure(parser)` and `run(args)`, and imports
anything heavy inside `run`, so that `--help` answers at once.
"""
