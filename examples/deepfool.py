"""Find how little a picture must change before a pretrained ResNet-18 gives it another class.

This is DeepFool, by Moosavi-Dezfooli, Fawzi and Frossard: treat the network as linear, step just
over the nearest boundary between classes, and repeat until the class has changed.
"""

import _common as common
import _pretrained as pretrained
import numpy as np

import kroton as kt

PICTURES = ["chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg", "astronaut.png"]
OVERSHOOT = 1.02
MOST_STEPS = 50


def deepfool(image, classify, linearize, candidates):
    """A picture near `image` that has another class."""
    classes, fooled = np.argsort(-classify(image))[:candidates], image
    for _ in range(MOST_STEPS):
        gaps, slopes = linearize(fooled, classes)
        lengths = np.linalg.norm(slopes.reshape(len(slopes), -1), axis=1)
        distances = (abs(gaps) + 1e-3) / lengths
        nearest = distances.argmin()
        step = OVERSHOOT * distances[nearest] * slopes[nearest] / lengths[nearest]
        fooled = np.clip(fooled + step, 0, 1)
        if classify(fooled).argmax() != classes[0]:
            return fooled
    raise SystemExit(f"the class has not changed after {MOST_STEPS} steps")


def fooled_by_noise(image, classify, rng):
    """`image`, with about the least of one random noise that changes its class."""
    noise, label = rng.standard_normal(image.shape, "float32"), classify(image).argmax()
    for scale in np.geomspace(1e-3, 10, 100).tolist():
        noisy = np.clip(image + scale * noise, 0, 1)
        if classify(noisy).argmax() != label:
            break
    return noisy


def main():
    parser = common.parser(__doc__, picture="deepfool.png")
    pretrained.add_weights_option(parser)
    options = parser.parse_args()
    names, size, candidates = (PICTURES[:1], 64, 3) if options.quick else (PICTURES, 224, 10)
    network, rng = pretrained.resnet18(options.weights), np.random.default_rng(0)

    x = kt.placeholder("x", shape=(1, 3, size, size))
    classes = kt.vector("classes", dtype="int64", shape=(candidates,))
    logits = network(x)[0]
    gaps = logits[classes[1:]] - logits[classes[0]]
    classify = kt.function([x], logits)
    linearize = kt.function([x, classes], [gaps, kt.jacobian(gaps, x)])

    figure, axes = common.figure(3, len(names), size=(1.7 * len(names) + 1, 5.6))
    changes = []
    for name, column in zip(names, axes.reshape(3, -1).T, strict=True):
        image = pretrained.picture(name, size)
        fooled = deepfool(image, classify, linearize, candidates)
        both = fooled, fooled_by_noise(image, classify, rng)
        changes.append([np.linalg.norm(other - image) / np.linalg.norm(image) for other in both])
        before, after = classify(image).argmax(), classify(fooled).argmax()
        print(
            f"{name}: ImageNet class {before} becomes {after} by a change of {changes[-1][0]:.2%}"
        )
        gain = 0.1 / (fooled - image).std()
        common.show(column[0], image, title=f"class {before}")
        common.show(column[1], 0.5 + gain * (fooled - image), title=f"change, times {gain:.0f}")
        common.show(column[2], fooled, title=f"class {after}")
    common.save(figure, options.picture)
    change, by_noise = np.mean(changes, axis=0)
    common.report("relative change that fools it", change, "random noise", by_noise)


if __name__ == "__main__":
    main()
