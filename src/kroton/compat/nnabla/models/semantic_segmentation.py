"""Not provided, as it says when it is made."""

from .utils import NotProvided


class DeepLabV3plus(NotProvided):
    pass
