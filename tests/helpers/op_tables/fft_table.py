"""The table of Fourier transforms."""

from kroton import fft

CALLS = [
    *[(name, {}) for name in fft.__all__ if "freq" not in name],
    *[(name, {"n": 4, "axis": 1, "norm": "ortho"}) for name in ("fft", "rfft", "irfft", "hfft")],
    *[(name, {"n": 7, "norm": "forward"}) for name in ("ifft", "rfft", "irfft", "ihfft")],
    *[(name, {"s": (5, 3), "axes": (2, 0)}) for name in ("fftn", "rfftn", "irfftn")],
    ("fftshift", {"axes": 1}),
]


def on_parts(module, name, options):
    def build(x, y):
        takes_real = name.startswith("r") or name == "ihfft"
        z = getattr(module, name)(x * y if takes_real else x + 1j * y, **options)
        return [z.real, z.imag]

    return build
