"""Learn word vectors from the docstrings of NumPy and SciPy, by skip-grams with negative sampling.

A step reads and writes only the rows of the words in its batch. The test is whether a word's plural
is among its ten nearest neighbours: the model never sees how either is spelt.
"""

import re
from collections import Counter
from pathlib import Path

import _common as common
import numpy as np
import scipy

import kroton as kt
from kroton import nn, optim

SIZE, WINDOW, CONTEXTS, NEGATIVES, BATCH = 64, 5, 4, 6, 1024
PROBES = ("cosine", "poisson", "cholesky", "float", "raise", "lowpass", "minimize", "column")


def documentation():
    """The words of each distinct line of prose in the two libraries' docstrings."""
    lines = {}
    for package in (np, scipy):
        for path in sorted(Path(package.__file__).parent.rglob("*.py")):
            for docstring in re.findall(r'"""(.*?)"""', path.read_text("utf-8"), re.DOTALL):
                lines |= dict.fromkeys(map(str.strip, docstring.splitlines()))
    prose = " ".join(line for line in lines if not line.startswith((">>>", "...")))
    return re.findall(r"\b[a-z]{2,}\b", prose.lower())


def skip_grams(text, counts):
    """Batches of words, each with some words from near it and then some from anywhere."""
    noise = np.repeat(np.arange(len(counts)), (counts**0.75).astype(int))
    offsets = np.r_[-WINDOW:0, 1 : WINDOW + 1]

    def pairs(places, rng):
        near = text[places[:, None] + rng.choice(offsets, (len(places), CONTEXTS))]
        return text[places], np.hstack([near, rng.choice(noise, (len(places), NEGATIVES))])

    places = np.arange(WINDOW, len(text) - WINDOW)
    return kt.data.Batches(places, BATCH, shuffle=True, transform=pairs)


def learn(batches, count, epochs):
    rng = np.random.default_rng(0)
    inner, outer = (nn.Parameter(rng.normal(0, 0.1, (count, SIZE)).astype("f")) for _ in range(2))
    word, others = kt.vector("word", dtype="int64"), kt.matrix("others", dtype="int64")
    scores = (inner[word][:, None] * outer[others]).sum(-1)
    signs = np.float32([1] * CONTEXTS + [-1] * NEGATIVES)
    loss = kt.softplus(-signs * scores).mean()
    optimizer = optim.RowSparse(optim.Adam(optim.linear_decay(0.02, epochs * len(batches))))
    step = kt.function([word, others], loss, updates=optimizer.updates(loss, [inner, outer]))
    kt.train.fit(step, batches, epochs=epochs)
    vectors = inner.get_value() - inner.get_value().mean(0)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def nearest(vectors, rows, count):
    return np.argsort(-vectors[rows] @ vectors.T)[:, 1 : count + 1]


def draw(vectors, words, probes, path):
    """The similarity of each probe and its neighbours to all the others."""
    shown = np.column_stack([probes, nearest(vectors, probes, 4)]).ravel()
    figure, axes = common.figure(size=(7.5, 6.5))
    image = axes.imshow(vectors[shown] @ vectors[shown].T, cmap="Blues", vmin=0, vmax=1)
    axes.set(xticks=[], title="Eight words (bold) and their nearest neighbours")
    axes.set_yticks(range(len(shown)), [words[row] for row in shown], fontsize=9)
    for label in axes.get_yticklabels()[::5]:
        label.set_fontweight("bold")
    figure.colorbar(image, label="cosine of the two vectors", shrink=0.6)
    common.save(figure, path)


def main():
    kt.distributed.init()
    options = common.parser(__doc__, picture="word2vec.png").parse_args()
    tokens = documentation()
    counted = {word: count for word, count in Counter(tokens).most_common() if count >= 10}
    words, counts = list(counted), np.array(list(counted.values()))
    rows = {word: row for row, word in enumerate(words)}
    text = np.array([rows[token] for token in tokens if token in rows])
    # Most uses of the commonest words are dropped: they say little, and crowd the window.
    text = text[
        np.random.default_rng(0).random(len(text)) < (5e-4 * len(text) / counts[text]) ** 0.5
    ]
    vectors = learn(skip_grams(text, counts), len(words), epochs=2 if options.quick else 12)
    if kt.distributed.rank() == 0:
        draw(vectors, words, [rows[word] for word in PROBES if word in rows], options.picture)
        pairs = [(rows[word], rows[word + "s"]) for word in words if word + "s" in rows]
        singular, plural = np.array(pairs).T
        found = (nearest(vectors, singular, 10) == plural[:, None]).any(1).mean()
        print(f"{len(tokens)} words, {len(words)} distinct, {len(pairs)} with a plural")
        common.report("plural among ten neighbours", found, "chance", 10 / (len(words) - 1))


if __name__ == "__main__":
    main()
