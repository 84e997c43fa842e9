"""The `uav-yolo` command: argument parsing and printing, nothing else."""

from uav_yolo.cli.entry import main

__all__ = ["main"]
