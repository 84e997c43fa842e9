"""Weights files that Ultralytics opens."""


def write_peer_weights(path, classes, state_dict_path=None, config_name="yolov8n.yaml"):
    """Write the network `config_name` to `path` and return `path`. Without `state_dict_path` it is untrained."""
    import safetensors.torch
    import torch
    from ultralytics.nn.tasks import DetectionModel

    network = DetectionModel(config_name, nc=len(classes), verbose=False)
    if state_dict_path:
        network.load_state_dict(safetensors.torch.load_file(state_dict_path))
    network.names = dict(enumerate(classes))
    torch.save({"model": network, "train_args": {"task": "detect"}}, path)
    return path
