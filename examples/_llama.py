"""A decoder in the style of Llama, and its weights from the files that Hugging Face uses."""

import json

import ml_dtypes  # noqa: F401 (It lets safetensors give bfloat16 arrays.)
import numpy as np
import safetensors

import kroton as kt
from kroton import nn

BLANK = {"rng": 0, "init": nn.init.zeros}  # Every weight is about to be loaded.


class Block(nn.Module):
    def __init__(self, config):
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.norms = [nn.RMSNorm(width, epsilon=config["rms_norm_eps"]) for _ in range(2)]
        self.attention = nn.MultiHeadAttention(
            width,
            config["num_attention_heads"],
            kv_heads=config["num_key_value_heads"],
            causal=True,
            rotary=True,
            rotary_base=config["rope_theta"],
            bias=False,
            **BLANK,
        )
        self.up = nn.Linear(width, 2 * inner, bias=False, **BLANK)
        self.down = nn.Linear(inner, width, bias=False, **BLANK)

    def __call__(self, x, cache, offset):
        mixed, cache = self.attention.decode(self.norms[0](x), cache, offset)
        x = x + mixed
        gate, value = kt.split(self.up(self.norms[1](x)), 2, -1)
        return x + self.down(kt.silu(gate) * value), cache


class Llama(nn.Module):
    """The embedding also scores the next token."""

    def __init__(self, config):
        self.embedding = nn.Embedding(config["vocab_size"], config["hidden_size"], **BLANK)
        self.blocks = [Block(config) for _ in range(config["num_hidden_layers"])]
        self.norm = nn.RMSNorm(config["hidden_size"], epsilon=config["rms_norm_eps"])

    def reader(self, capacity):
        """A function of some tokens and their offset, which gives the logits of the next one."""
        tokens, offset = kt.vector("tokens", dtype="int64"), kt.scalar("offset", dtype="int64")
        x, updates = self.embedding(tokens[None]).astype("float32"), {}
        for block in self.blocks:
            cache = block.attention.new_cache(1, capacity)
            x, longer = block(x, cache, offset)
            updates.update(zip(cache, longer, strict=True))
        logits = self.norm(x[0, -1]) @ self.embedding.weight.T
        return kt.function([tokens, offset], logits, updates=updates)


def load(folder):
    """The model in a folder with `config.json` and `model.safetensors`."""
    config = json.loads((folder / "config.json").read_text())
    extras = any(map(config.get, ["rope_scaling", "attention_bias", "mlp_bias"]))
    if config.get("model_type") != "llama" or not config.get("tie_word_embeddings") or extras:
        raise ValueError("it must be a Llama with tied embeddings, no biases and no rope_scaling")
    model = Llama(config)
    with safetensors.safe_open(folder / "model.safetensors", "numpy") as file:

        def read(*names):
            parts = [file.get_tensor(f"model.{name}.weight") for name in names]
            return np.concatenate(parts, dtype="float32")

        model.embedding.weight.set_value(read("embed_tokens"))
        model.norm.gain.set_value(read("norm"))
        for number, block in enumerate(model.blocks):
            sources = {
                block.norms[0].gain: ["input_layernorm"],
                block.norms[1].gain: ["post_attention_layernorm"],
                block.attention.inward.weight: [f"self_attn.{part}_proj" for part in "qkv"],
                block.attention.outward.weight: ["self_attn.o_proj"],
                block.up.weight: ["mlp.gate_proj", "mlp.up_proj"],
                block.down.weight: ["mlp.down_proj"],
            }
            for weight, names in sources.items():
                weight.set_value(read(*(f"layers.{number}.{name}" for name in names)).T)
    return model.eval()
