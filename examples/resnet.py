"""Classify Fashion-MNIST with a small residual network, in one process or in several.

`mpiexec -n 2 python resnet.py` trains the same network on the same batches, half of each per rank.
"""

import time

import _common as common
import numpy as np

import kroton as kt
from kroton import distributed, nn, optim
from kroton.data import Batches

NAMES = "T-shirt trouser pullover dress coat sandal shirt sneaker bag boot".split()  # noqa: SIM905


def convolution(n_in, n_out, size, stride, rng):
    layer = nn.Conv2d(n_in, n_out, size, stride=stride, padding=size // 2, bias=False, rng=rng)
    return nn.Sequential(layer, nn.BatchNorm(n_out))


class Block(nn.Module):
    def __init__(self, n_in, n_out, stride, rng):
        self.first = convolution(n_in, n_out, 3, stride, rng)
        self.second = convolution(n_out, n_out, 3, 1, rng)
        self.shortcut = convolution(n_in, n_out, 1, stride, rng) if stride > 1 else nn.Sequential()

    def __call__(self, x):
        return kt.relu(self.second(kt.relu(self.first(x))) + self.shortcut(x))


def resnet(classes, rng):
    return nn.Sequential(
        convolution(1, 16, 3, 1, rng),
        kt.relu,
        Block(16, 16, 1, rng),
        Block(16, 32, 2, rng),
        Block(32, 64, 2, rng),
        nn.GlobalAvgPool(),
        nn.Linear(64, classes, rng=rng),
    )


def train(model, batches, epochs):
    """Nothing here is for MPI: the batches, the batch norms and the optimiser see to that."""
    x, y = kt.tensor4("x"), kt.vector("y", dtype="int64")
    loss = kt.cross_entropy(model.train()(x), y, smoothing=0.1).mean()
    optimizer = optim.Nesterov(optim.one_cycle(0.4, epochs * len(batches)), weight_decay=5e-4)
    updates = optimizer.updates(loss, model.parameters())
    step, ends = kt.function([x, y], distributed.mean(loss), updates=updates), []

    def timed(*batch):
        result = step(*batch)
        ends.append(time.perf_counter())
        return result

    kt.train.fit(timed, batches, epochs=epochs)
    return (len(ends) - 1) / max(ends[-1] - ends[0], 1e-9)  # The first step compiles.


def predict(model, images):
    x = kt.tensor4("x")
    classify = kt.function([x], model.eval()(x).argmax(1))
    own = [classify(batch) for batch in Batches(distributed.shard(images), 250, shard=False)]
    return np.concatenate([part for parts in distributed.gather(own) for part in parts])


def draw(images, labels, guesses, path):
    figure, grid = common.figure(4, 10, size=(9, 4.6))
    for axes in grid.flat:
        axes.set_axis_off()
    names = dict(enumerate(NAMES))
    for axes, image, label, guess in zip(grid.flat, images, labels, guesses, strict=False):
        common.show(axes, 1 - image[None], title=names.get(guess, guess))
        axes.title.set_color("black" if guess == label else "red")
    figure.suptitle("The network's labels for the first test images; its mistakes are red")
    common.save(figure, path)


def main():
    distributed.init()
    parser = common.parser(__doc__, picture="resnet.png", data=True)
    parser.add_argument("--epochs", type=common.positive, help="passes over the data (3)")
    parser.add_argument("--batch", type=common.positive, default=256, help="of all ranks (256)")
    parser.add_argument("--save", help="a file for the trained network")
    options = parser.parse_args()
    data = common.fashion_mnist(options.data)
    seen, tested = (slice(7777), slice(2000)) if options.quick else (slice(None), slice(None))
    model = resnet(data.classes, np.random.default_rng(0))
    examples = data.train_images[seen], data.train_labels[seen]
    batches = Batches(examples, options.batch, shuffle=True)
    speed = train(model, batches, options.epochs or (1 if options.quick else 3))
    images, labels = data.test_images[tested], data.test_labels[tested]
    guesses = predict(model, images)
    if distributed.rank() == 0:
        if options.save:
            kt.io.save(options.save, model=model)
        print(f"{speed * options.batch:.0f} images a second on {distributed.size()} rank(s)")
        draw(images, labels, guesses, options.picture)
        commonest = np.bincount(labels).max() / len(labels)
        common.report("test accuracy", (guesses == labels).mean(), "one class", commonest)


if __name__ == "__main__":
    main()
