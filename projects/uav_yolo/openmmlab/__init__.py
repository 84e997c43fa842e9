"""Patches that OpenMMLab needs on current Python and PyTorch, and knowledge of its config formats.

Importing this package makes mmdet and mmyolo importable without compiled operators, so it has to come
before them. Sub-packages that need them import it first.
"""

import warnings

from uav_yolo.openmmlab.versions import check_versions

check_versions()
# From Python 3.12 on, mmdet's docstrings warn on first import if the installer has not compiled them.
warnings.filterwarnings("ignore", category=SyntaxWarning, module=r".*\bmmdet\b")
# RTMDet and YOLOX call PyTorch's deprecated `torch.cuda.amp.autocast`, which a user cannot change.
warnings.filterwarnings("ignore", r"`torch\.cuda\.amp\.autocast", FutureWarning, module=r"mm(det|yolo)\b")

from uav_yolo.openmmlab import base_configs, indexing, operators, packages  # noqa: E402

packages.patch_package_lookups()
base_configs.patch_base_lookup()
operators.install_fallback_operators()
indexing.patch_index_types()
