"""Embed Fashion-MNIST with a siamese network, which is told only whether two garments are alike.

The network sees pairs, and a contrastive loss pulls alike ones together and pushes others apart.
A test image is then given the class of its nearest neighbour among a few labelled ones.
"""

import _common as common
import numpy as np

import kroton as kt
from kroton import data, nn, optim, train

CLASSES = "T-shirt trousers pullover dress coat sandal shirt sneaker bag boot"
BATCH = 128
KNOWN = 500  # The labelled images among which a neighbour is sought.


def network(size, rng):
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, rng=rng),
        nn.MaxPool2d(2),
        kt.relu,
        nn.Conv2d(16, 32, 5, rng=rng),
        nn.MaxPool2d(2),
        kt.relu,
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 128, rng=rng),
        kt.relu,
        nn.Linear(128, size, rng=rng),
    )


def neighbour_accuracy(known, known_labels, points, labels):
    distances = (known**2).sum(1) - 2 * points @ known.T
    return np.mean(known_labels[distances.argmin(1)] == labels)


def draw(axes, points, labels, title):
    """The points along their two principal axes."""
    centred = points - points.mean(0)
    plane = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -2:]
    for label, name in enumerate(CLASSES.split()):
        axes.scatter(*plane[labels == label].T, s=4, label=name)
    axes.set(title=title, xticks=[], yticks=[])


def main():
    parser = common.parser(__doc__, picture="siamese.png", data=True)
    parser.add_argument("--size", type=common.positive, default=8, help="of an embedding (8)")
    options = parser.parse_args()
    fashion = common.fashion_mnist(options.data)
    steps = 60 if options.quick else 5000

    model = network(options.size, np.random.default_rng(0))
    images, labels = kt.tensor4("images"), kt.vector("labels", dtype="int64")
    points = model(images)
    # Each image is embedded once, and then paired with every other one of its batch.
    alike = labels[:, None] == labels
    loss = kt.contrastive_loss(points[:, None], points[None], alike).mean()
    updates = optim.Adam(optim.one_cycle(3e-3, steps)).updates(loss, model.parameters())
    batches = data.Batches((fashion.train_images, fashion.train_labels), BATCH, shuffle=True)
    train.fit(kt.function([images, labels], loss, updates=updates), batches, steps=steps)

    known, test = fashion.train_images[:KNOWN], fashion.test_images
    embed = kt.function([images], points)
    spaces = {"Pixels": lambda x: x.reshape(len(x), -1), "The learned embedding": embed}
    figure, panels = common.figure(1, 2, size=(9, 4))
    scores = []
    for axes, (title, place) in zip(panels, spaces.items(), strict=True):
        placed, answers = place(test), fashion.test_labels
        scores.append(
            neighbour_accuracy(place(known), fashion.train_labels[:KNOWN], placed, answers)
        )
        draw(axes, placed[:2000], answers[:2000], title)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right", markerscale=3)
    common.save(figure, options.picture)
    common.report("nearest-neighbour test accuracy", scores[1], "on pixels", scores[0])


if __name__ == "__main__":
    main()
