"""Import a sentence encoder from ONNX, and fine-tune it to tell which part of SciPy a line is from.

The encoder is all-MiniLM-L6-v2 (Apache 2.0). The baseline trains the same classifier on the
encoder as it came.
"""

import ast
import sys
from pathlib import Path

import _common as common
import huggingface_hub
import numpy as np
import scipy
import tokenizers

import kroton as kt
from kroton import nn, optim

REPOSITORY, FILES = "Xenova/all-MiniLM-L6-v2", ("onnx/model.onnx", "tokenizer.json")
PACKAGES = (
    "integrate",
    "interpolate",
    "linalg",
    "ndimage",
    "optimize",
    "signal",
    "sparse",
    "stats",
)
TOKENS, FEATURES, BATCH = 24, 384, 32


def model_files(folder):
    if folder is not None:
        return [str(Path(folder, name)) for name in FILES]
    try:
        return [huggingface_hub.hf_hub_download(REPOSITORY, name) for name in FILES]
    except Exception as error:  # Their classes depend on the hub's choice of HTTP library.
        sys.exit(f"cannot download {REPOSITORY}: {error}\nGive --model a folder with its files.")


def prose(package):
    """The distinct lines of eight words or more in a package's docstrings."""
    lines = set()
    for path in Path(scipy.__file__).with_name(package).glob("*.py"):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                lines.update(map(str.strip, (ast.get_docstring(node) or "").splitlines()))
    return sorted(line for line in lines if line[:1].isalpha() and len(line.split()) >= 8)


def examples(tokenizer, each, rng):
    """Tokens, masks and labels, shuffled."""
    chosen = [rng.permutation(prose(package))[:each].tolist() for package in PACKAGES]
    labels = np.repeat(np.arange(len(PACKAGES)), list(map(len, chosen)))
    ids = np.zeros((len(labels), TOKENS), "int64")  # 0 is the token for padding.
    for row, line in zip(ids, (line for lines in chosen for line in lines), strict=True):
        tokens = [token for token in tokenizer.encode(line).ids if token][:TOKENS]
        row[: len(tokens)] = tokens
    order = rng.permutation(len(labels))
    return ids[order], ids[order] > 0, labels[order]


def embed(encoder, ids, mask):
    """The mean of the states of a line's tokens."""
    states = encoder(input_ids=ids, attention_mask=mask, token_type_ids=kt.zeros_like(ids))
    weights = kt.astype(mask, "float32")[..., None]
    return (states * weights).sum(1) / weights.sum(1)


def fit(scores, parameters, optimizer, arrays, epochs):
    @kt.jit
    def step(*batch):
        loss = kt.cross_entropy(scores(*batch[:-1]), batch[-1]).mean()
        optimizer.updates(loss, parameters)
        return loss

    batches = kt.data.Batches(arrays, BATCH, shuffle=True)
    for _ in range(epochs):
        loss = np.mean([step(*batch) for batch in batches])
    print(f"loss {loss:.3f} in the last of {epochs} epochs")


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--model", help=f"a folder with the files of {REPOSITORY} (the hub's)")
    options = parser.parse_args()
    model_file, tokenizer_file = model_files(options.model)
    tokenizer = tokenizers.Tokenizer.from_file(tokenizer_file).compile()
    rng = np.random.default_rng(0)
    arrays = examples(tokenizer, 40 if options.quick else 300, rng)
    held_out = len(arrays[0]) // 5
    test, train = [x[:held_out] for x in arrays], tuple(x[held_out:] for x in arrays)

    encoder, head = kt.io.import_onnx(model_file), nn.Linear(FEATURES, len(PACKAGES), rng=rng)

    @kt.jit
    def scores(ids, mask):
        return head(embed(encoder, ids, mask))

    def accuracy():
        return np.mean(scores(*test[:2]).argmax(1) == test[2])

    features = kt.jit(embed)(encoder, *train[:2])
    fit(head, head.parameters(), optim.Adam(3e-3), (features, train[2]), epochs=30)
    frozen = accuracy()

    epochs = 1 if options.quick else 2
    fit(scores, [*encoder.parameters(), *head.parameters()], optim.Adam(1e-4), train, epochs)
    common.report("accuracy", accuracy(), "the frozen encoder", frozen)


if __name__ == "__main__":
    main()
