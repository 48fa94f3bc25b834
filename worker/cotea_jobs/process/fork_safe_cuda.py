"""Imported by the fork server alone, before torch, to keep CUDA usable in its children.

CUDA is unusable in a fork of a process that initialised it. With this variable, a library that
asks `torch.cuda.is_available()` as it is imported initialises nothing. That answer ignores the
driver's version, so the children go back to the real check.
"""

import os

_CHECK_BY_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"

os.environ[_CHECK_BY_NVML] = "1"
os.register_at_fork(after_in_child=lambda: os.environ.pop(_CHECK_BY_NVML, None))
