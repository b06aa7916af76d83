"""Layers that hold their parameters. Their functional forms, and losses, are in `kroton` itself."""

from typing import TYPE_CHECKING

from kroton.core import idioms as _idioms
from kroton.nn import init
from kroton.nn.attention import AdditiveAttention, KeyValueCache, MultiHeadAttention
from kroton.nn.cells import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from kroton.nn.layers import (
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    BatchNorm,
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    Dropout,
    Embedding,
    Flatten,
    GlobalAvgPool,
    LayerNorm,
    Linear,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    PReLU,
    Sequential,
    Upsample,
)
from kroton.nn.module import Module, Parameter, TorchTensor
from kroton.nn.norms import GroupNorm, RMSNorm, SpectralNorm, WeightNorm
from kroton.nn.precision import convert, quantize

if not TYPE_CHECKING:  # A type checker would stop finding misspelt names.

    def __getattr__(name: str) -> object:
        _idioms.refuse("module 'kroton.nn'", name, _idioms.OF_NN)


__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "AdditiveAttention",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BatchNorm",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Dropout",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GlobalAvgPool",
    "GroupNorm",
    "KeyValueCache",
    "LSTMCell",
    "LayerNorm",
    "Linear",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "Module",
    "MultiHeadAttention",
    "PReLU",
    "Parameter",
    "RMSNorm",
    "RNNCell",
    "Sequential",
    "SpectralNorm",
    "TorchTensor",
    "Upsample",
    "WeightNorm",
    "convert",
    "init",
    "quantize",
]
