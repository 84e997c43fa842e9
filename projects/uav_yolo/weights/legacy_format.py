"""Reading PyTorch's legacy file format, in which OpenMMLab publishes weights and which `weights_only` refuses.

A file is five pickles (a magic number, a version, the system's properties, the object, its storages' keys), and then
each storage's element count and bytes.
"""

import mmap
import pickle
import pickletools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

PICKLE_PROTOCOL, PICKLE_COUNT = 2, 5
HEADER = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=PICKLE_PROTOCOL)
ELEMENT_COUNT_BYTES = 8
DTYPE_BY_STORAGE_CLASS = {
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.BoolStorage": torch.bool,
    "torch.ByteStorage": torch.uint8,
    "torch.CharStorage": torch.int8,
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.IntStorage": torch.int32,
    "torch.LongStorage": torch.int64,
    "torch.ShortStorage": torch.int16,
}


class _RestrictedUnpickler(pickle.Unpickler):
    """Imports nothing. A global resolves to `OrderedDict`, a dtype, a tensor's constructor or an inert substitute."""

    def __init__(self, file: BinaryIO, file_size: int, create_substitute: Callable[[str], type]) -> None:
        super().__init__(file)
        self.storages: dict[str, Tensor] = {}
        self._remaining_bytes = file_size
        self._create_substitute = create_substitute

    def find_class(self, module_name: str, global_name: str) -> object:
        def rebuild_tensor(storage: Tensor, offset: int, size: Sequence, stride: Sequence, *_: object) -> Tensor:
            return torch.as_strided(storage, size, stride, offset)

        match name := f"{module_name}.{global_name}":
            case "collections.OrderedDict":
                return OrderedDict
            case "torch._utils._rebuild_tensor_v2":
                return rebuild_tensor
            case "torch._utils._rebuild_parameter":
                return lambda tensor, *_: tensor
        return DTYPE_BY_STORAGE_CLASS.get(name) or self._create_substitute(name)

    def persistent_load(self, storage_id: Any) -> Tensor:
        _, dtype, key, _, element_count, _ = storage_id
        if key not in self.storages:
            self._remaining_bytes -= element_count * dtype.itemsize
            if self._remaining_bytes < 0:
                raise pickle.UnpicklingError("the storages are larger than the file")
            self.storages[key] = torch.zeros(element_count, dtype=dtype)
        return self.storages[key]


def is_legacy_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(HEADER)) == HEADER


def load_legacy_file(path: Path, create_substitute: Callable[[str], type]) -> object:
    """`create_substitute` gives the class that stands for a qualified name. A corrupt file raises any exception."""
    with path.open("rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content_map:
            _validate_opcodes(content_map)
        # Each pickle numbers its memo from 0, and so needs an unpickler of its own.
        unpicklers = [_RestrictedUnpickler(file, path.stat().st_size, create_substitute) for _ in range(PICKLE_COUNT)]
        *_, content, storage_keys = (unpickler.load() for unpickler in unpicklers)
        storages = unpicklers[-2].storages
        for key in storage_keys:
            storage_bytes = storages.pop(key).view(torch.uint8).numpy()
            file.read(ELEMENT_COUNT_BYTES)
            if file.readinto(storage_bytes) != len(storage_bytes):
                raise pickle.UnpicklingError("the file is truncated")
        if storages:
            raise pickle.UnpicklingError(f"{len(storages)} storages have no data")
    return content


def _validate_opcodes(content_map: Any) -> None:
    """The unpickler allocates whatever a length or a memo index says, so one corrupt byte could cost gigabytes.

    `genops` rejects a length beyond the end of the file, and a memory map reads no more than it has.
    """
    for _ in range(PICKLE_COUNT):
        for opcode_index, (opcode, argument, position) in enumerate(pickletools.genops(content_map)):
            is_memo_gap = opcode.name.endswith("PUT") and int(argument or 0) > opcode_index
            if opcode.proto > PICKLE_PROTOCOL or is_memo_gap:
                raise pickle.UnpicklingError(f"invalid {opcode.name} at byte {position}")
