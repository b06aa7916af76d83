"""Not provided, as it says when it is made."""

from .utils import NotProvided


class YoloV2(NotProvided):
    pass
