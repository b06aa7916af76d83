"""A character-level transformer that learns the prose of Python's built-in help."""

from pydoc_data.topics import topics

import _common as common
import numpy as np

import kroton as kt
from kroton import nn, optim

LENGTH, BATCH = 64, 32


class Block(nn.Module):
    def __init__(self, size, heads, rng):
        self.norm = nn.LayerNorm(size)
        self.attention = nn.MultiHeadAttention(size, heads, causal=True, rotary=True, rng=rng)
        self.mlp = nn.Sequential(
            nn.LayerNorm(size),
            nn.Linear(size, 4 * size, rng=rng),
            kt.gelu,
            nn.Linear(4 * size, size, rng=rng),
        )

    def __call__(self, x):
        x = x + self.attention(self.norm(x))
        return x + self.mlp(x)


def transformer(symbols, size=96, heads=4, depth=3, seed=0):
    """A model from symbols (batch, time) to the logits of the next ones (batch, time, symbols)."""
    rng = np.random.default_rng(seed)
    return nn.Sequential(
        nn.Embedding(symbols, size, rng=rng),
        *(Block(size, heads, rng) for _ in range(depth)),
        nn.LayerNorm(size),
        nn.Linear(size, symbols, rng=rng),
    )


def corpus():
    """The alphabet, and as indices into it the text to train on and every tenth paragraph."""
    found = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    paragraphs = list(dict.fromkeys(found))  # Topics overlap, which would leak into the test.
    held_out = paragraphs[::10]
    del paragraphs[::10]
    alphabet = np.unique(list("\n".join(paragraphs + held_out)))
    return alphabet, *(alphabet.searchsorted(list("\n".join(x))) for x in (paragraphs, held_out))


def windows(text, starts):
    return text[starts[:, None] + np.arange(LENGTH + 1)]


def bigram_bits(train, test, symbols):
    counts = np.full((symbols, symbols), 0.1)
    np.add.at(counts, (train[:-1], train[1:]), 1)
    return -np.log2(counts / counts.sum(1, keepdims=True))[test[:, :-1], test[:, 1:]].mean()


def draw(alphabet, rows, bits, path):
    figure, axes = common.figure(size=(9, 3.6))
    figure.colorbar(axes.imshow(bits, cmap="Oranges", vmax=10, aspect="auto"), label="bits")
    for (row, column), letter in np.ndenumerate(alphabet[rows[:, 1:]]):
        axes.text(column, row, letter.strip(), ha="center", va="center", family="monospace")
    axes.set_title("How much each character of unseen text surprises the model")
    axes.set_axis_off()
    common.save(figure, path)


def main():
    options = common.parser(__doc__, picture="transformer.png").parse_args()
    steps, depth = (60, 1) if options.quick else (1200, 3)
    alphabet, train, held_out = corpus()
    test = windows(held_out, np.arange(0, len(held_out) - LENGTH, LENGTH))
    model, rng = transformer(len(alphabet), depth=depth), np.random.default_rng(0)

    text = kt.matrix("text", dtype="int64", shape=(None, LENGTH + 1))
    logits = model(text[:, :-1])
    bits = kt.cross_entropy(logits, text[:, 1:]) / float(np.log(2))
    optimizer = optim.AdamW(optim.one_cycle(5e-3, steps), weight_decay=0.1)
    updates = optimizer.updates(bits.mean(), model.parameters())
    learn = kt.function([text], bits.mean(), updates=updates)
    for step in range(1, steps + 1):
        loss = learn(windows(train, rng.integers(len(train) - LENGTH, size=BATCH)))
        if step % (steps // 10) == 0:
            print(f"step {step}: {loss:.3f} bits a character")

    predict = kt.function([text], [logits, bits])
    written = list(test[0])
    for _ in range(300):  # The model does not read the last column, which holds only targets.
        scores = predict(np.array([[*written[-LENGTH:], 0]]))[0][0, -1]
        written.append(np.argmax(scores + 0.7 * rng.gumbel(size=len(alphabet))))
    print("".join(alphabet[written]).encode("ascii", "replace").decode())

    surprise = np.concatenate([predict(rows)[1] for rows in np.array_split(test, 16)])
    draw(alphabet, test[40:52], surprise[40:52], options.picture)
    baseline = bigram_bits(train, test, len(alphabet))
    common.report("test bits a character", surprise.mean(), "bigrams", baseline)


if __name__ == "__main__":
    main()
