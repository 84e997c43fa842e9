"""Lets `InstanceData` be indexed with tensors of any device. MMEngine lists the CPU's and CUDA's types only."""

import torch
from mmengine.structures import instance_data


class _DtypeCheck(type):
    dtype: torch.dtype

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.dtype == cls.dtype


class _BoolTensor(metaclass=_DtypeCheck):
    dtype = torch.bool


class _LongTensor(metaclass=_DtypeCheck):
    dtype = torch.int64


def patch_index_types() -> None:
    instance_data.BoolTypeTensor |= _BoolTensor
    instance_data.IndexType |= _BoolTensor | _LongTensor
