"""Draw new garments with a Wasserstein GAN, whose gradient penalty takes a second derivative.

The figure is the Fréchet distance between drawn and test images, in the features of a small
classifier that neither player sees. Lower is better, and it is no Inception-based FID.
"""

import _common as common
import numpy as np

import kroton as kt
from kroton import data, nn, optim, train

LATENT, BATCH, CRITIC_STEPS, PENALTY = 64, 64, 2, 10


def generator(height, width, rng):
    return nn.Sequential(
        nn.Linear(LATENT, 64 * (height // 4) * (width // 4), rng=rng),
        lambda x: x.reshape(-1, 64, height // 4, width // 4),
        nn.BatchNorm(64),
        kt.relu,
        nn.ConvTranspose2d(64, 32, 4, stride=2, padding=1, rng=rng),
        nn.BatchNorm(32),
        kt.relu,
        nn.ConvTranspose2d(32, 1, 4, stride=2, padding=1, rng=rng),
        kt.sigmoid,
    )


def convnet(height, width, outputs, rng, spectral_norm=False):
    first, second, last = (
        nn.SpectralNorm(layer, rng=rng) if spectral_norm else layer
        for layer in (
            nn.Conv2d(1, 32, 4, stride=2, padding=1, rng=rng),
            nn.Conv2d(32, 64, 4, stride=2, padding=1, rng=rng),
            nn.Linear(64 * (height // 4) * (width // 4), outputs, rng=rng),
        )
    )

    def leaky(x):
        return kt.leaky_relu(x, 0.2)

    return nn.Sequential(lambda x: 2 * x - 1, first, leaky, second, leaky, nn.Flatten(), last)


def penalised_loss(critic, real, fake, stream):
    """The critic's slope is held near 1 on the lines between real and drawn images."""
    between = real + stream.uniform((real.shape[0], 1, 1, 1)) * (fake - real)
    slope = kt.sqrt(kt.square(kt.grad(critic(between).sum(), between)).sum((1, 2, 3)) + 1e-12)
    return critic(fake).mean() - critic(real).mean() + PENALTY * kt.square(slope - 1).mean()


def hinge_loss(critic, real, fake):
    """Spectral norm bounds the slope by itself."""
    return kt.relu(1 + critic(fake)).mean() + kt.relu(1 - critic(real)).mean()


def judge(fashion, steps, rng):
    """Train a classifier, and give the function from images to its last hidden layer."""
    images, labels = kt.tensor4("images"), kt.vector("labels", dtype=fashion.train_labels.dtype)
    body = convnet(*fashion.train_images.shape[2:], 64, rng)
    model = nn.Sequential(body, kt.relu, nn.Linear(64, fashion.train_labels.max() + 1, rng=rng))
    loss = kt.cross_entropy(model(images), labels).mean()
    updates = optim.Adam(optim.one_cycle(3e-3, steps)).updates(loss, model.parameters())
    batches = data.Batches((fashion.train_images, fashion.train_labels), BATCH, shuffle=True)
    train.fit(kt.function([images, labels], loss, updates=updates), batches, steps=steps)
    return kt.function([images], kt.relu(body(images)))


def frechet_distance(a, b):
    first, second = np.cov(a.T), np.cov(b.T)
    overlap = np.sqrt(np.linalg.eigvals(first @ second).real.clip(0)).sum()
    return np.square(a.mean(0) - b.mean(0)).sum() + np.trace(first + second) - 2 * overlap


def gaussian_images(images, count, rng):
    """Draws with the mean and the covariance of the pixels of `images`, clipped to their range."""
    rows = images.reshape(len(images), -1)
    drawn = rng.multivariate_normal(rows.mean(0), np.cov(rows.T), count, method="eigh")
    return drawn.clip(0, 1).astype("float32").reshape(count, *images.shape[1:])


def main():
    parser = common.parser(__doc__, picture="wgan_gp.png", data=True)
    parser.add_argument(
        "--spectral-norm", action="store_true", help="with a hinge loss, in place of the penalty"
    )
    options = parser.parse_args()
    fashion, rng = common.fashion_mnist(options.data), np.random.default_rng(0)
    steps, count = (20, 500) if options.quick else (2000, 5000)
    test, size = fashion.test_images[:count], fashion.train_images.shape[2:]
    if size[0] % 4 or size[1] % 4:
        parser.error(f"the sides of the images must be multiples of 4, not {size}")

    artist, critic = generator(*size, rng), convnet(*size, 1, rng, options.spectral_norm)
    real, stream = kt.tensor4("real", shape=(BATCH, 1, *size)), kt.RandomStream(0)
    fake = artist(stream.normal((BATCH, LATENT)))

    def player(model, inputs, loss, rate, calls):
        adam = optim.Adam(optim.linear_decay(rate, calls), betas=(0.5, 0.9))
        return kt.function(inputs, loss, updates=adam.updates(loss, model.parameters()))

    if options.spectral_norm:
        loss, rate = hinge_loss(critic, real, fake), 3e-4
    else:
        loss, rate = penalised_loss(critic, real, fake, stream), 2e-3
    criticise = player(critic, [real], loss, rate, CRITIC_STEPS * steps)
    improve = player(artist, [], -critic(fake).mean(), 2e-3, steps)

    def both_play(images):
        losses = [criticise(part) for part in np.split(images, CRITIC_STEPS)]
        return {"critic": losses[-1], "generator": improve()}

    batches = data.Batches(
        (fashion.train_images,), CRITIC_STEPS * BATCH, shuffle=True, drop_last=True
    )
    train.fit(both_play, batches, steps=steps)

    codes = rng.standard_normal((len(test), LATENT), "float32")
    drawn = artist.eval()(kt.shared(codes)).eval()
    gaussian = gaussian_images(fashion.train_images[: 4 * count], len(test), rng)
    figure, panels = common.figure(1, 3, size=(8, 3))
    shown = {"Test images": test, "The generator": drawn, "One Gaussian": gaussian}
    for axes, (title, images) in zip(panels, shown.items(), strict=True):
        common.show(axes, images[:36], 6, title)
    common.save(figure, options.picture)

    features = judge(fashion, steps // 2, rng)
    floor, found, baseline = (
        frechet_distance(features(images), features(test))
        for images in (fashion.train_images[: len(test)], drawn, gaussian)
    )
    print(f"training images are at a distance of {floor:.4g}")
    common.report("Frechet distance to the test images", found, "one Gaussian", baseline)


if __name__ == "__main__":
    main()
