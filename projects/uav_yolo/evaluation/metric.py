"""The scoring protocols as an MMEngine metric."""

from collections.abc import Mapping, Sequence

import uav_yolo.openmmlab  # noqa: F401

# isort: split
from mmengine.dist import all_gather_object, broadcast_object_list, is_main_process
from mmengine.evaluator import BaseMetric
from mmyolo.registry import METRICS

from uav_yolo.core.detections import Detections
from uav_yolo.evaluation.protocols import ALL_PROTOCOLS, score


@METRICS.register_module()
class ProtocolMetric(BaseMetric):
    """Scores a `DroneDataset` against its annotations. Keys are `protocol/metric`.

    Args:
        protocols: Default: all that apply to the model's boxes, upright or oriented.

    Attributes:
        detections: On the main process, the detections of the latest evaluation, in the order of the images.
    """

    default_prefix = ""

    def __init__(self, protocols: Sequence[str] | None = None) -> None:
        super().__init__()
        self.protocols = (protocols,) if isinstance(protocols, str) else protocols
        self.detections: list[Detections] = []

    def process(self, data_batch: object, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            instances = sample["pred_instances"]
            keys = (key for key in ("bboxes", "scores", "labels", "oriented_boxes") if key in instances)
            self.results.append((sample["img_id"], Detections(*(instances[key].cpu().numpy() for key in keys))))

    def evaluate(self, size: int) -> dict:
        # The stock gathering assumes equal shards in sampler order, and batching by shape gives neither.
        results = [result for shard in all_gather_object(self.results) for result in shard]
        self.results.clear()
        metrics = [self.compute_metrics(results) if is_main_process() else None]
        broadcast_object_list(metrics)
        return metrics[0] or {}

    def compute_metrics(self, results: list[tuple[int, Detections]]) -> dict:
        table = self.dataset_meta["table"]
        # Keyed by image, since a sampler that pads the ranks' shards repeats some.
        detections_by_index = dict(results)
        self.detections = [detections_by_index[index] for index in range(len(table))]
        scores = score(table, self.detections, self.protocols)
        return {f"{protocol}/{name}": value for protocol, values in scores.items() for name, value in values.items()}


def group_by_protocol(metrics: Mapping[str, object]) -> dict[str, dict]:
    """MMEngine's flat metrics as `{protocol: {metric: value}}`. Those of other evaluators are omitted."""
    scores: dict[str, dict] = {}
    for key, value in metrics.items():
        protocol, _, name = key.partition("/")
        if protocol in ALL_PROTOCOLS:
            scores.setdefault(protocol, {})[name] = value
    return scores
