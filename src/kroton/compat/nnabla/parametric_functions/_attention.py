"""Attention and transformers, over sequences (time, batch, features)."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from .. import functions as F
from ._common import (
    Ints,
    glorot,
    learned,
    parametric_function_api,
)
from ._linear import affine
from ._normalization import layer_normalization


@parametric_function_api("multi_head_attention")
def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    num_heads: int = 12,
    dropout: float = 0.0,
    k_embed_dim: Any = None,
    v_embed_dim: Any = None,
    out_dim: Any = None,
    rng: Any = None,
    with_bias: bool = True,
    add_attn_bias: bool = False,
    additive_mask: Any = None,
    key_padding_mask: Any = None,
    fix_parameters: bool = False,
    param_init: Any = None,
) -> Any:
    keys, values = k_embed_dim or query.shape[2], v_embed_dim or value.shape[2]
    shapes = {
        "q": (query.shape[2], keys),
        "k": (key.shape[2], keys),
        "v": (value.shape[2], values),
        "out": (values, out_dim or values),
    }

    def parameter(name: str, shape: Ints, default: Any = None) -> Any:
        return learned(name, shape, (param_init or {}).get(name, default), fix_parameters)

    held = [parameter(f"{p}_weight", shape, glorot(*shape, rng)) for p, shape in shapes.items()]
    held += [
        parameter(f"{p}_bias", shape[1:]) if with_bias else None for p, shape in shapes.items()
    ]
    held += [
        parameter(f"attn_bias_{p}", (1, 1, size), glorot(size, 1, rng)) if add_attn_bias else None
        for p, size in (("k", keys), ("v", values))
    ]
    held += [dropout, additive_mask, key_padding_mask]
    return F.multi_head_attention(query, key, value, num_heads, *held)


class _Block(NamedTuple):
    """The parts of an encoder or a decoder layer, each with its shortcut and normalisation."""

    prefix: str
    heads: int
    dropout: float
    add_attn_bias: bool
    fixed: bool

    def _dropped(self, x: Any) -> Any:
        return F.dropout(x, self.dropout) if self.dropout > 0 else x

    def _joined(self, number: int, x: Any, change: Any) -> Any:
        name = f"{self.prefix}_layer_norm{number}"
        total = x + self._dropped(change)
        return layer_normalization(total, (0, 1), fix_parameters=self.fixed, name=name)

    def attend(
        self, number: int, name: str, x: Any, memory: Any, additive: Any, padding: Any
    ) -> Any:
        change, _ = multi_head_attention(
            x,
            memory,
            memory,
            self.heads,
            add_attn_bias=self.add_attn_bias,
            additive_mask=additive,
            key_padding_mask=padding,
            fix_parameters=self.fixed,
            name=name,
        )
        return self._joined(number, x, change)

    def feed_forward(self, number: int, x: Any, hidden: int, size: int, activation: Any) -> Any:
        layer = functools.partial(affine, base_axis=2, fix_parameters=self.fixed)
        inner = (activation or F.relu)(layer(x, hidden, name=f"{self.prefix}_affine1"))
        return self._joined(
            number, x, layer(self._dropped(inner), size, name=f"{self.prefix}_affine2")
        )


@parametric_function_api("transformer_encode")
def transformer_encode(
    src: Any,
    embed_dim: int,
    num_heads: int,
    dim_feedforward: int = 2048,
    dropout: float = 0.1,
    activation: Any = None,
    src_additive_mask: Any = None,
    src_key_padding_mask: Any = None,
    rng: Any = None,
    add_attn_bias: bool = False,
    fix_parameters: bool = False,
) -> Any:
    """As in NNabla, the parameters start from the global generator, whatever `rng` is."""
    block = _Block("enc", num_heads, dropout, add_attn_bias, fix_parameters)
    x = block.attend(1, "src_self_attn", src, src, src_additive_mask, src_key_padding_mask)
    return block.feed_forward(2, x, dim_feedforward, embed_dim, activation)


@parametric_function_api("transformer_decode")
def transformer_decode(
    tgt: Any,
    memory: Any,
    embed_dim: int,
    num_heads: int,
    dim_feedforward: int = 2048,
    dropout: float = 0.1,
    activation: Any = None,
    tgt_additive_mask: Any = None,
    memory_additive_mask: Any = None,
    tgt_key_padding_mask: Any = None,
    memory_key_padding_mask: Any = None,
    rng: Any = None,
    add_attn_bias: bool = False,
    fix_parameters: bool = False,
) -> Any:
    block = _Block("dec", num_heads, dropout, add_attn_bias, fix_parameters)
    x = block.attend(1, "tgt_self_attn", tgt, tgt, tgt_additive_mask, tgt_key_padding_mask)
    x = block.attend(2, "tgt_memory_attn", x, memory, memory_additive_mask, memory_key_padding_mask)
    return block.feed_forward(3, x, dim_feedforward, embed_dim, activation)


@parametric_function_api("transformer")
def transformer(
    src: Any,
    tgt: Any,
    embed_dim: int = 512,
    num_heads: int = 8,
    num_encoder_layers: int = 6,
    num_decoder_layers: int = 6,
    dim_feedforward: int = 2048,
    dropout: float = 0.1,
    activation: Any = None,
    src_additive_mask: Any = None,
    tgt_additive_mask: Any = None,
    memory_additive_mask: Any = None,
    src_key_padding_mask: Any = None,
    tgt_key_padding_mask: Any = None,
    memory_key_padding_mask: Any = None,
    rng: Any = None,
    add_attn_bias: bool = False,
    fix_parameters: bool = False,
) -> Any:
    if not src.shape[1:] == tgt.shape[1:] == (src.shape[1], embed_dim):
        raise AssertionError(
            f"{src.shape} and {tgt.shape} must share a batch size, and end in {embed_dim}"
        )
    sizes = embed_dim, num_heads, dim_feedforward, dropout, activation
    rest = rng, add_attn_bias, fix_parameters
    for i in range(num_encoder_layers):
        src = transformer_encode(
            src, *sizes, src_additive_mask, src_key_padding_mask, *rest, name=f"encoder{i:02d}"
        )
    masks = tgt_additive_mask, memory_additive_mask, tgt_key_padding_mask, memory_key_padding_mask
    for i in range(num_decoder_layers):
        tgt = transformer_decode(tgt, src, *sizes, *masks, *rest, name=f"decoder{i:02d}")
    return tgt
