"""The chat example, on a small Llama with random weights in Hugging Face's files."""

import importlib
import io
import json
import string
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import tokenizers
from scipy import special

from folders import ROOT
from op_tables.attention_table import causal
from support import assert_same, randn

CONFIG = {"model_type": "llama", "tie_word_embeddings": True, "vocab_size": 102}
CONFIG |= {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
CONFIG |= {"num_attention_heads": 4, "num_key_value_heads": 2}
CONFIG |= {"rms_norm_eps": 1e-5, "rope_theta": 50}
LAYER = {"input_layernorm": (16,), "post_attention_layernorm": (16,), "mlp.down_proj": (16, 24)}
LAYER |= {f"self_attn.{part}_proj": (8 if part in "kv" else 16, 16) for part in "qkvo"}
LAYER |= {"mlp.gate_proj": (24, 16), "mlp.up_proj": (24, 16)}
SHAPES = {"embed_tokens": (102, 16), "norm": (16,)}
SHAPES |= {f"layers.{n}.{name}": shape for n in range(2) for name, shape in LAYER.items()}
WEIGHTS = {
    name: (randn(*shape, seed=seed) / 3).astype(ml_dtypes.bfloat16)
    for seed, (name, shape) in enumerate(SHAPES.items())
}


@pytest.fixture
def chat(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("chat")


@pytest.fixture
def folder(tmp_path, chat):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    named = {f"model.{name}.weight": array for name, array in WEIGHTS.items()}
    safetensors.numpy.save_file(named, tmp_path / "model.safetensors")
    letters = {letter: number for number, letter in enumerate(string.printable)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(letters, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.add_special_tokens([chat.START, chat.END])
    tokenizer.save(tmp_path / "tokenizer.json")
    return tmp_path


def logits_in_numpy(tokens):
    w = {name: array.astype("float64") for name, array in WEIGHTS.items()}
    turns = np.exp(1j * np.outer(range(len(tokens)), 50 ** -np.array([0, 0.5])))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[name]

    def turned(x):
        z = (x[..., :2] + 1j * x[..., 2:]) * turns
        return np.concatenate([z.real, z.imag], -1)

    x = w["embed_tokens"][tokens]
    for layer in "layers.0", "layers.1":
        h = norm(x, f"{layer}.input_layernorm")
        parts = (h @ w[f"{layer}.self_attn.{part}_proj"].T for part in "qkv")
        q, k, v = (part.reshape(len(x), -1, 4).swapaxes(0, 1) for part in parts)
        mixed = causal(turned(q), turned(k).repeat(2, 0), v.repeat(2, 0))
        x = x + mixed.swapaxes(0, 1).reshape(x.shape) @ w[f"{layer}.self_attn.o_proj"].T
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (h @ w[f"{layer}.mlp.{part}_proj"].T for part in ("gate", "up"))
        x = x + (gate * special.expit(gate) * up) @ w[f"{layer}.mlp.down_proj"].T
    return (norm(x, "norm") @ w["embed_tokens"].T).astype("float32")


def test_the_model_reads_tokens_in_any_pieces(chat, folder):
    read, tokens = chat.load(folder)[0].reader(400), np.arange(30) * 7 % 102
    found = [read(tokens[start:stop], start) for start, stop in [(0, 28), (28, 29), (29, 30)]]
    assert_same(np.stack(found), logits_in_numpy(tokens)[27:])


@pytest.mark.parametrize(("weights", "error"), [("bfloat16", 1e-4), ("int8", 0.02), ("int4", 0.3)])
def test_narrower_weights(chat, folder, weights, error):
    tokens = np.arange(9) * 7 % 102
    want = logits_in_numpy(tokens)[-1]
    found = chat.load(folder, weights)[0].reader(9)(tokens, 0)
    assert np.linalg.norm(found - want) < error * np.linalg.norm(want)


@pytest.mark.parametrize(
    ("top_k", "top_p", "drawn"), [(9, 1, 4), (3, 1, 3), (9, 0.6, 2), (2, 0.5, 1)]
)
def test_sampling_keeps_to_the_likeliest(chat, top_k, top_p, drawn):
    sample, logits = chat.sampler(0.5, top_k, top_p, 0), np.log([0.1, 0.2, 0.3, 0.4]) / 2
    tokens = {int(sample(logits.astype("float32"))) for _ in range(200)}
    assert tokens == set(range(4 - drawn, 4))


def run(chat, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["chat.py", *map(str, arguments)])
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hello\nAnd then?\n"))
    chat.main()


def test_a_conversation(chat, folder, monkeypatch, capsys):
    run(chat, monkeypatch, "--model", folder, "--top-k", 1, "--tokens", 4)
    tokenizer, answers = chat.load(folder)[1], ""
    text = f"{chat.START}system\n{chat.SYSTEM}{chat.END}\n"
    for message in "Hello", "And then?":
        text += f"{chat.START}user\n{message}{chat.END}\n{chat.START}assistant\n"
        for _ in range(4):
            piece = tokenizer.id_to_token(logits_in_numpy(tokenizer.encode(text).ids)[-1].argmax())
            text, answers = text + piece, answers + piece
        text, answers = f"{text}{chat.END}\n", f"{answers}\n"
    assert capsys.readouterr().out == answers


def test_mistakes_are_told(chat, folder, monkeypatch):
    with pytest.raises(SystemExit, match="longer than --context"):
        run(chat, monkeypatch, "--model", folder, "--context", 9)
    (folder / "config.json").write_text(json.dumps(CONFIG | {"model_type": "gpt2"}))
    for path, cause in (folder, "must be a Llama"), (folder / "absent", "cannot load the model"):
        with pytest.raises(SystemExit, match=cause):
            run(chat, monkeypatch, "--model", path)


def test_a_fresh_process_reads_the_bfloat16_file(folder):
    command = [sys.executable, ROOT / "examples/chat.py", "Hi", "--model", folder, "--tokens", "2"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert run.returncode == 0, run.stderr
