import sys

from uav_yolo.cli import main

sys.exit(main())
