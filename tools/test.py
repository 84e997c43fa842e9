"""The same as `uav-yolo test`."""

import sys

from uav_yolo.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
