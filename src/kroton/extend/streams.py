"""What random streams are made of, and streams whose state the caller holds."""

from kroton.random.counter import CounterState
from kroton.random.host import StateStream
from kroton.random.pooling import KeyedStream
from kroton.random.stream import Stream, float_dtype, sizes_of_draw

__all__ = ["CounterState", "KeyedStream", "StateStream", "Stream", "float_dtype", "sizes_of_draw"]
