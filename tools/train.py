"""The same as `uav-yolo train`."""

import sys

from uav_yolo.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
