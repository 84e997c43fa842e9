"""Choosing the runtime for a weights file. Each runtime's library is imported only if it is chosen."""

import sys
from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import import_optional, is_installed
from uav_yolo.core.gpu_drivers import has_gpu_driver
from uav_yolo.inference.runtimes.base import Runtime, RuntimeOptions


def open_runtime(path: Path, options: RuntimeOptions) -> Runtime:
    if not path.is_file():
        raise UserError(f"There is no weights file {path}. Training leaves best.safetensors in its work dir.")
    if path.suffix.lower() == ".onnx":
        if options.config:
            raise UserError(f"A config is for an OpenMMLab checkpoint, and {path} is not one. Omit the config.")
        from uav_yolo.inference.runtimes.onnx_sessions import ONNXFileRuntime

        return ONNXFileRuntime(path, options)
    if options.library is not None:
        raise UserError(f"--runtime is for ONNX files. Create one with: uav-yolo export {path} --out model.onnx")
    if options.fast and is_installed("openvino") and _resolves_to_cpu(options.device):
        return _open_cpu_runtime(path, options)
    import_optional("torch")
    from uav_yolo.inference.runtimes.pytorch import create_pytorch_runtime, load_adapter

    return create_pytorch_runtime(*load_adapter(path, options.device, options.config), options)


def _open_cpu_runtime(path: Path, options: RuntimeOptions) -> Runtime:
    """OpenVINO, from the cache or by conversion; PyTorch for a model that cannot be converted."""
    from uav_yolo.inference.runtimes import graph_cache
    from uav_yolo.inference.runtimes.converted import ConvertedRuntime

    entry_path = graph_cache.compute_entry_path(path) if _has_unmodified_registry() and not options.config else None
    if entry_path and (cached_model := graph_cache.read_entry(entry_path)):
        return ConvertedRuntime(cached_model, options)

    import_optional("torch")
    from uav_yolo.inference.runtimes.conversion import convert_to_openvino, has_external_modules
    from uav_yolo.inference.runtimes.pytorch import create_pytorch_runtime, load_adapter

    adapter, card = load_adapter(path, "cpu", options.config)
    is_convertible = adapter.supports_export and not card.test_pipeline
    runtime = convert_to_openvino(adapter, card, options) if is_convertible else None
    if runtime is None:
        return create_pytorch_runtime(adapter, card, options)
    # A training run may have replaced the file since it was hashed.
    if entry_path and not has_external_modules(adapter.model) and entry_path == graph_cache.compute_entry_path(path):
        graph_cache.write_entry(entry_path, runtime.model)
    return runtime


def _has_unmodified_registry() -> bool:
    """False once the program can have registered or patched a module. Conversion is cheap after those imports."""
    return "mmengine" not in sys.modules


def _resolves_to_cpu(device_name: str | None) -> bool:
    if "torch" not in sys.modules and (device_name == "cpu" or (device_name is None and not has_gpu_driver())):
        return True
    import_optional("torch")
    from uav_yolo.device import is_cuda, select_device

    device = select_device(device_name)
    return device.type == "cpu" and not is_cuda(device)
