"""The table of convolutions and pools."""

CONVOLUTIONS = [
    ((2, 3, 9), (4, 3, 3), {}),
    ((2, 4, 6, 7), (6, 4, 3, 2), {"flip": True, "padding": "full"}),
    ((2, 17, 6, 7), (19, 17, 3, 3), {"padding": 1}),
    ((0, 2, 4, 4), (3, 2, 3, 3), {"padding": "half"}),
    ((1, 1, 1, 1), (1, 1, 1, 1), {}),
    ((2, 2, 7, 6), (3, 2, 4, 3), {"padding": "same", "stride": 2}),
    ((2, 4, 6, 7), (6, 2, 2, 2), {"groups": 2, "dilation": (2, 3), "padding": ((1, 0), 2)}),
    ((2, 3, 5, 5), (3, 1, 3, 3), {"groups": 3, "stride": (1, 3), "padding": "half"}),
    ((1, 2, 4, 5, 4), (2, 2, 2, 3, 2), {"stride": (2, 1, 2), "padding": (1, 0, 1)}),
]


MODES = [("max", {}), ("sum", {}), ("avg", {}), ("avg", {"count_padding": False})]
POOLS = [
    {"window": (2, 2)},
    {"window": (2, 3), "ragged": True},
    {"window": (3, 3), "stride": (2, 1), "padding": (1, 2)},
    {"window": (3, 2), "stride": 2, "padding": "same"},
    {"window": (2, 3, 3), "stride": (1, 3, 2), "padding": (0, 1, (0, 1)), "ragged": True},
]


def each_axis(value, n):
    return [value] * n if isinstance(value, int) else list(value)


def margins(padding, lengths, spans, strides):
    if padding == "same":
        axes = zip(lengths, spans, strides, strict=True)
        totals = [max((-(-n // step) - 1) * step + span - n, 0) for n, span, step in axes]
        return [(total // 2, total - total // 2) for total in totals]
    if isinstance(padding, str):
        padding = [{"valid": 0, "half": span // 2, "full": span - 1}[padding] for span in spans]
    return [each_axis(pair, 2) for pair in each_axis(padding, len(spans))]
