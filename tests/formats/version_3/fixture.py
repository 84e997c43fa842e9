# The run that made the files beside this one: a very narrow YOLOv8, with --oriented --epochs 1 on generated scenes.
_base_ = "../version_2/fixture.py"

imgsz = 128
