_base_ = "loaders.py"

data_root = "data/visdrone"
