"""Model Fashion-MNIST with a variational autoencoder, and draw new garments from it.

The figure is the negative evidence lower bound, which bounds an image's negative log-likelihood.
Each pixel's grey level is taken as the probability of a Bernoulli variable.
"""

import _common as common
import numpy as np

import kroton as kt
from kroton import data, nn, optim, train

LATENT, HIDDEN, BATCH = 16, 400, 128


class VAE(nn.Module):
    def __init__(self, pixels, rng):
        def network(n_in, n_out):
            return nn.Sequential(
                nn.Linear(n_in, HIDDEN, rng=rng), kt.relu, nn.Linear(HIDDEN, n_out, rng=rng)
            )

        self.encoder, self.decoder = network(pixels, 2 * LATENT), network(LATENT, pixels)

    def encode(self, images):
        """The mean and the log-variance of each image's code."""
        return kt.split(self.encoder(kt.flatten(images, 2)), 2, axis=1)

    def decode(self, codes):
        return kt.sigmoid(self.decoder(codes))

    def negative_bound(self, images, stream):
        mean, log_variance = self.encode(images)
        codes = mean + kt.exp(log_variance / 2) * stream.normal(mean.shape)
        divergence = kt.normal_kl_divergence(mean, log_variance).sum(1)
        return surprise(self.decode(codes), kt.flatten(images, 2)) + divergence


def surprise(p, pixels):
    """The compiler turns the logarithms of a sigmoid into their stable forms."""
    return -(pixels * kt.log(p) + (1 - pixels) * kt.log(1 - p)).sum(1)


def main():
    options = common.parser(__doc__, picture="vae.png", data=True).parse_args()
    fashion, rng = common.fashion_mnist(options.data), np.random.default_rng(0)
    steps, test = 100 if options.quick else 12000, fashion.test_images

    model, images = VAE(test[0].size, rng), kt.tensor4("images")
    loss = model.negative_bound(images, kt.RandomStream(0)).mean()
    updates = optim.Adam(optim.one_cycle(2e-3, steps)).updates(loss, model.parameters())
    batches = data.Batches((fashion.train_images,), BATCH, shuffle=True)
    train.fit(kt.function([images], loss, updates=updates), batches, steps=steps)

    codes = kt.matrix("codes")
    decode = kt.function([codes], model.decode(codes).reshape(-1, *test.shape[1:]))
    means = model.encode(images)[0].eval({images: test[:12]})
    mix = np.linspace(0, 1, 12, dtype="float32")[:, None]
    rows = {
        "Test images, and their reconstructions": np.concatenate([test[:12], decode(means)]),
        "Straight lines between two codes": np.concatenate(
            [decode((1 - mix) * means[i] + mix * means[i + 1]) for i in (0, 2)]
        ),
        "Drawn from the prior": decode(rng.standard_normal((24, LATENT), "float32")),
    }
    figure, panels = common.figure(3, size=(7, 4.6))
    for axes, (title, shown) in zip(panels, rows.items(), strict=True):
        common.show(axes, shown, 12, title)
    common.save(figure, options.picture)

    average = fashion.train_images.mean(0).reshape(1, -1).clip(1e-6, 1 - 1e-6)
    baseline = surprise(average, kt.flatten(images, 2)).mean().eval({images: test})
    common.report("nats for a test image", loss.eval({images: test}), "the mean image", baseline)


if __name__ == "__main__":
    main()
