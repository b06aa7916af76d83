"""Parameters: scopes, layers, initializers and files."""

from pathlib import Path

import nnabla.functions as F
import nnabla.initializer as I
import nnabla.parametric_functions as PF
import numpy as np
import pytest
from nnabla.utils.nnp_graph import NnpLoader
from nnabla.utils.save import save

import nnabla as nn
from door_support import rand
from nnabla_support import check, close, const, conv, dense, slope, value, var

HERE = Path(__file__).parent


pytestmark = pytest.mark.usefixtures("clean_state")


def power_step(m, u):
    v = u @ m
    v = v / np.linalg.norm(v)
    u = m @ v
    return u / np.linalg.norm(u), v


def small_net(x):
    with nn.parameter_scope("net"):
        h = PF.convolution(x, 2, (3, 3), name="c")
        h = PF.batch_normalization(h, batch_stat=False, name="c")
        return PF.affine(F.relu(h), 3, name="out")


def small_net_values():
    """What the small_net.* files hold, in the order in which the layers create it."""
    shapes = {"net/c/conv/W": (2, 1, 3, 3), "net/c/conv/b": (2,)}
    shapes.update({"net/c/bn/" + n: (1, 2, 1, 1) for n in ("beta", "gamma", "mean", "var")})
    shapes.update({"net/out/affine/W": (8, 3), "net/out/affine/b": (3,)})
    p = {n: np.sin(i + np.arange(np.prod(s))).reshape(s) for i, (n, s) in enumerate(shapes.items())}
    p["net/c/bn/var"] += 2
    return p


def small_net_ref(x):
    p = small_net_values()
    h = conv(x, p["net/c/conv/W"], p["net/c/conv/b"]) - p["net/c/bn/mean"]
    h = h / np.sqrt(p["net/c/bn/var"] + 1e-5) * p["net/c/bn/gamma"] + p["net/c/bn/beta"]
    return dense(p, "net/out", np.maximum(h, 0).reshape(len(x), -1))


def test_scopes_name_share_and_list_parameters():
    x = const(rand(2, 3))
    with nn.parameter_scope("outer"):
        with nn.parameter_scope("inner"):
            first = PF.affine(x, 4)
        PF.batch_normalization(x, name="n")
        inside = nn.get_parameters()
    second = PF.affine(x, 4, name="outer/inner")
    assert list(inside) == ["inner/affine/W", "inner/affine/b", "n/bn/beta", "n/bn/gamma"]
    assert list(nn.get_parameters()) == ["outer/" + name for name in inside]
    assert list(nn.get_parameters(grad_only=False))[-2:] == ["outer/n/bn/mean", "outer/n/bn/var"]
    inside["inner/affine/W"].d[...] = 1
    close(value(first), np.tile(rand(2, 3).sum(1, keepdims=True), 4))
    close(value(second), first.d)
    with pytest.raises(ValueError):
        PF.affine(x, 5, name="outer/inner")
    nn.clear_parameters()
    assert not nn.get_parameters(grad_only=False)


def test_fix_parameters_freezes_one_use_of_a_shared_layer():
    x = var(rand(2, 3))
    live = PF.affine(x, 2, with_bias=False)
    frozen = PF.affine(x, 2, with_bias=False, fix_parameters=True)
    (w,) = nn.get_parameters().values()
    w.d = rand(3, 2).astype(np.float32)
    w.grad.zero()
    loss = F.sum(live + frozen * 10)
    loss.forward()
    loss.backward()
    close(w.g, rand(2, 3).T @ np.ones((2, 2)))
    close(x.g, 11 * np.ones((2, 2)) @ rand(3, 2).T)


def test_channel_last_layouts():
    x = nn.Variable((2, 6, 6, 4))
    assert PF.convolution(x, 8, (3, 2), group=2, channel_last=True).shape == (2, 4, 5, 8)
    assert PF.deconvolution(x, 8, (3, 2), channel_last=True).shape == (2, 8, 7, 8)
    assert F.max_pooling(x, (2, 3), channel_last=True).shape == (2, 3, 2, 4)
    p = nn.get_parameters()
    assert (p["conv/W"].shape, p["deconv/W"].shape) == ((8, 3, 2, 2), (4, 3, 2, 8))
    check(
        lambda a: PF.batch_normalization(a, axes=[3]),
        lambda a: (a - a.mean((0, 1, 2))) / np.sqrt(a.var((0, 1, 2)) + 1e-5),
        rand(2, 3, 3, 4),
    )
    assert nn.get_parameters()["bn/gamma"].shape == (1, 1, 1, 4)


def test_batch_norm_updates_running_statistics_once_per_forward():
    a = 2 * rand(4, 2, 3) + 1
    x = var(a)
    train = PF.batch_normalization(x, decay_rate=0.8)
    test = PF.batch_normalization(x, batch_stat=False)
    p = nn.get_parameters(grad_only=False)
    mean, variance = np.zeros((1, 2, 1)), np.ones((1, 2, 1))
    for _ in range(3):
        close(value(test), (a - mean) / np.sqrt(variance + 1e-5))
        close(p["bn/mean"].d, mean)
        close(p["bn/var"].d, variance)
        train.forward()
        train.backward()
        mean = 0.8 * mean + 0.2 * a.mean((0, 2), keepdims=True)
        variance = 0.8 * variance + 0.2 * a.var((0, 2), ddof=1, keepdims=True)


def test_spectral_norm_steps_its_vector_and_holds_it_constant_in_backward():
    a, u, dy = rand(3, 2, 2), rand(3), rand(3, 2, 2, seed=1)
    w = var(a)
    y = PF.spectral_norm(w)
    state = nn.get_parameters(grad_only=False)["spectral-norm/u"]
    state.d = u.astype(np.float32)
    for _ in range(2):
        u, v = power_step(a.reshape(3, 4), u)

        def ref(u=u, v=v):
            return a / (u @ a.reshape(3, 4) @ v)

        close(value(y), ref())
        close(state.d, u)
        w.grad.zero()
        y.backward(dy)
        close(w.g, slope(lambda: np.sum(ref() * dy), a))
        close(state.d, u)
    m = a.reshape(3, 4)
    z = PF.affine(const(np.eye(3)), 4, w_init=m, apply_w=lambda k: PF.spectral_norm(k, 0, itr=60))
    close(value(z), m / np.linalg.norm(m, 2), 1e-3)


def test_initializers():
    he = I.calc_normal_std_he_forward(3, 8, kernel=(7, 7))
    close(he, np.sqrt(2 / 147), 1e-9)
    close(I.calc_normal_std_he_forward(3, 8), np.sqrt(2 / 3), 1e-9)
    close(I.calc_uniform_lim_glorot(3, 8, kernel=(2, 2)), np.sqrt(6 / 44) * np.array([-1, 1]))
    rng = np.random.RandomState
    close(I.UniformInitializer((-he, he), rng=rng(1))((2, 3)), rng(1).uniform(-he, he, (2, 3)))
    close(I.NormalInitializer(0.5, rng=rng(2))((2, 3)), 0.5 * rng(2).randn(2, 3))
    y = PF.convolution(
        const(rand(1, 2, 3, 3)),
        outmaps=4,
        kernel=(3, 3),
        w_init=I.ConstantInitializer(0),
        b_init=np.array([1, 0, 0, 1]),
    )
    close(value(y).ravel(), [1, 0, 0, 1])
    nn.clear_parameters()

    PF.affine(nn.Variable((2, 3, 4)), 5, rng=rng(3))
    PF.convolution(nn.Variable((1, 2, 5, 5)), 4, (3, 3), rng=rng(4))
    p = nn.get_parameters()
    for layer, seed, shape, fan in (("affine", 3, (12, 5), 17), ("conv", 4, (4, 2, 3, 3), 54)):
        lim = np.sqrt(6 / fan)
        close(p[layer + "/W"].d, rng(seed).uniform(-lim, lim, shape))
        assert not p[layer + "/b"].d.any()


@pytest.mark.parametrize("suffix", ["h5", "protobuf", "nnp"])
def test_load_a_file_written_by_the_original(suffix):
    nn.load_parameters(str(HERE / f"small_net.{suffix}"))
    p, want = nn.get_parameters(grad_only=False), small_net_values()
    assert list(p) == list(want)
    for name, v in p.items():
        close(v.d, want[name], 1e-6)
        assert v.need_grad == (not name.endswith(("mean", "var")))
    x = rand(2, 1, 4, 4)
    close(value(small_net(const(x))), small_net_ref(x))


def test_rebuild_the_network_stored_in_an_nnp_file():

    net = NnpLoader(str(HERE / "small_net.nnp")).get_network("main", batch_size=5)
    x = rand(5, 1, 4, 4)
    net.inputs["x"].d = x
    close(value(net.outputs["y"]), small_net_ref(x))


@pytest.mark.parametrize("suffix", ["h5", "protobuf"])
def test_loading_writes_into_the_parameters_of_a_live_graph(tmp_path, suffix):
    path = str(tmp_path / f"saved.{suffix}")
    y = small_net(const(rand(2, 1, 4, 4)))
    before = value(y)
    nn.save_parameters(path)
    for v in nn.get_parameters(grad_only=False).values():
        v.d[...] += 1
    assert not np.allclose(value(y), before)
    nn.load_parameters(path)
    close(value(y), before)


def test_saved_h5_has_the_layout_that_the_original_reads(tmp_path):
    h5py = pytest.importorskip("h5py")
    small_net(const(rand(2, 1, 4, 4)))
    nn.save_parameters(str(tmp_path / "saved.h5"))
    with h5py.File(tmp_path / "saved.h5", "r") as f:
        for i, (name, v) in enumerate(nn.get_parameters(grad_only=False).items()):
            close(f[name][...], v.d)
            assert (f[name].attrs["index"], f[name].attrs["need_grad"]) == (i, v.need_grad)


def test_deconvolution_and_normalisation_layers():
    def standard(a, axes):
        return (a - a.mean(axes, keepdims=True)) / np.sqrt(a.var(axes, keepdims=True) + 1e-5)

    x = rand(2, 3, 2, 2)
    check(PF.instance_normalization, lambda a: standard(a, (2, 3)), x, tol=2e-3)
    check(PF.layer_normalization, lambda a: standard(a, (1, 2, 3)), x, tol=2e-3)
    check(
        lambda a: PF.deconvolution(a, 1, (2, 2), stride=(2, 2), w_init=I.ConstantInitializer(1)),
        lambda a: a.sum(1, keepdims=True).repeat(2, 2).repeat(2, 3),
        x,
    )
    assert {name: v.shape for name, v in nn.get_parameters().items()} == {
        "instance_normalization/beta": (1, 3, 1, 1),
        "instance_normalization/gamma": (1, 3, 1, 1),
        "layer_normalization/beta": (1, 3, 2, 2),
        "layer_normalization/gamma": (1, 3, 2, 2),
        "deconv/W": (3, 1, 2, 2),
        "deconv/b": (1,),
    }


def test_a_user_defined_layer_and_direct_access_to_the_registry():
    @PF.parametric_function_api("gain")
    def gain(x, fix_parameters=False):
        """Multiply by a learned factor."""
        k = nn.parameter.get_parameter_or_create("k", (1, 3), I.ConstantInitializer(2))
        return x * k

    close(value(gain(const(rand(2, 3)), name="first")), 2 * rand(2, 3))
    k = nn.parameter.pop_parameter("first/gain/k")
    assert nn.parameter.get_parameter("first/gain/k") is None
    k.d = 5
    nn.parameter.set_parameter("gain/k", k)
    close(value(gain(const(rand(2, 3)))), 5 * rand(2, 3))


def test_a_saved_network_runs_again_at_another_batch_size(tmp_path):

    x, path = nn.Variable((2, 1, 4, 4)), str(tmp_path / "saved.nnp")
    y = small_net(x)
    for name, a in small_net_values().items():
        nn.get_parameters(grad_only=False)[name].d = a.astype(np.float32)
    network = {"name": "main", "batch_size": 2, "outputs": {"y": y}, "names": {"x": x}}
    executor = {"name": "run", "network": "main", "data": ["x"], "output": ["y"]}
    save(path, {"networks": [network], "executors": [executor]})
    nn.clear_parameters()
    net = NnpLoader(path).get_network("main", batch_size=3)
    net.inputs["x"].d = rand(3, 1, 4, 4)
    close(value(net.outputs["y"]), small_net_ref(rand(3, 1, 4, 4)))


def test_no_grad_freezes_the_layers_built_inside_it():
    x = const(rand(2, 3))
    with nn.no_grad():
        frozen = PF.affine(x, 2, name="teacher")
    assert not frozen.need_grad and PF.affine(x, 2, name="student").need_grad
