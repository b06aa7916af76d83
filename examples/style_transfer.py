"""Paint one picture in the style of another, by the method of Gatys, Ecker and Bethge.

The pixels are trained so that a pretrained ResNet-18 finds in them the deep features of one
picture, and the correlations between features that the other has.
"""

import _common as common
import _pretrained as pretrained
import numpy as np

import kroton as kt
from kroton import nn, optim
from kroton.train import fit

STYLE_LAYERS, CONTENT_LAYER = 4, 2
CONTENT_WEIGHT, ROUGHNESS_WEIGHT = 0.6, 2.0


def moments(features):
    """The means and covariances. A plain Gram matrix of these maps shows little but the means."""
    rows = kt.flatten(features[0], 2)
    means = kt.mean(rows, axis=1, keepdims=True)
    centred = rows - means
    return means, centred @ centred.T / rows.shape[1]


def mismatch(found, wanted):
    return kt.sum(kt.square(found - wanted)) / float(np.sum(wanted**2))


def recoloured(content, style):
    """`content`, with the mean and the spread that each colour has in `style`."""
    each = {"axis": (2, 3), "keepdims": True}
    standard = (content - content.mean(**each)) / (content.std(**each) + 1e-6)
    return np.clip(standard * style.std(**each) + style.mean(**each), 0, 1)


def main():
    parser = common.parser(__doc__, picture="style_transfer.png")
    parser.add_argument("--content", default="chelsea.png", help="a file, or one of scikit-image's")
    parser.add_argument("--style", default="ihc.png", help="likewise")
    pretrained.add_weights_option(parser)
    options = parser.parse_args()
    size, steps = (64, 40) if options.quick else (288, 300)
    content, style = (pretrained.picture(name, size) for name in (options.content, options.style))
    network = pretrained.resnet18(options.weights)

    canvas = nn.Parameter(content)
    maps = network.features(canvas)
    texture = [moment for features in maps[:STYLE_LAYERS] for moment in moments(features)]
    look = kt.function([], [maps[CONTENT_LAYER], texture])
    wanted_features, _ = look()
    canvas.set_value(style)
    _, wanted_texture = look()

    style_loss = sum(map(mismatch, texture, wanted_texture))
    content_loss = mismatch(maps[CONTENT_LAYER], wanted_features)
    roughness = sum(kt.mean(kt.square(kt.diff(canvas, axis=axis))) for axis in (2, 3))
    loss = style_loss + CONTENT_WEIGHT * content_loss + ROUGHNESS_WEIGHT * roughness
    updates = optim.Adam(optim.one_cycle(0.04, steps, warmup=0.1)).updates(loss, [canvas])
    updates[canvas] = kt.clip(updates[canvas], 0, 1)
    metrics = {"loss": loss, "style": style_loss, "content": content_loss}
    paint = kt.function([], metrics, updates=updates)

    start = recoloured(content, style)
    canvas.set_value(start)
    baseline = paint()["loss"]  # A step gives the loss from before its update.
    fit(paint, [()], steps=steps - 2, every=steps // 5)
    painting = canvas.get_value()

    figure, axes = common.figure(1, 3, size=(9, 3.3))
    panels = {"content": content, "style": style, "result": painting}
    for place, (title, image) in zip(axes, panels.items(), strict=True):
        common.show(place, image, title=title)
    common.save(figure, options.picture)
    common.report("style and content loss", paint()["loss"], "matched colours", baseline)


if __name__ == "__main__":
    main()
