"""Detecting changes to the Python values that a recorded graph holds as constants."""

from torch import nn


class AttributeSnapshot:
    """The scalar attributes of a model's modules and of `other_objects`, and which parameters need gradients."""

    def __init__(self, model: nn.Module, *other_objects: object) -> None:
        namespaces = [vars(owner) for owner in (*model.modules(), *other_objects)]
        self._locations = [
            (namespace, name)
            for namespace in namespaces
            for name, value in namespace.items()
            if isinstance(value, int | float | str)
        ]
        self._parameters = list(model.parameters())
        self._values = self._read_values()

    def refresh(self) -> bool:
        """Take a new snapshot, and return whether it differs from the previous one."""
        previous_values, self._values = self._values, self._read_values()
        return self._values != previous_values

    def _read_values(self) -> list:
        attributes = [namespace.get(name) for namespace, name in self._locations]
        return attributes + [parameter.requires_grad for parameter in self._parameters]
