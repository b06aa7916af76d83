"""theano.config, change_flags and modes."""

import pytest
import theano.tensor as T

import kroton as kt
import theano
from theano import config, configparser


def test_flags_are_the_settings_of_the_engine():
    config.floatX, kt.config.test_values = "float32", "warn"
    assert (kt.config.theano_float, config.compute_test_value) == ("float32", "warn")
    assert T.config is config
    with pytest.raises(ValueError, match="floatX cannot be 'int8'"):
        config.floatX = "int8"
    with pytest.raises(AttributeError, match=r"theano\.config\.warn\.nothing"):
        _ = config.warn.nothing


def test_change_flags_as_a_decorator():
    @theano.change_flags({"warn.round": "True"}, floatX="float32")
    def seen(depth):
        return seen(depth - 1) if depth else (config.floatX, config.warn.round)

    assert seen(2) == ("float32", True)
    assert (config.floatX, config.warn.round) == ("float64", False)


def test_change_flags_restores_after_an_error():
    with pytest.raises(KeyError), theano.change_flags(floatX="float32"):
        raise KeyError
    with pytest.raises(ValueError), theano.change_flags(floatX="float32", allow_gc="perhaps"):
        pass
    with pytest.raises(ValueError, match="no flag called 'floatx'"):
        theano.change_flags(floatx="float32")
    assert config.floatX == "float64"


def test_flags_are_listed_as_descriptors():
    (flag,) = [flag for flag in configparser._config_var_list if flag.fullname == "floatX"]
    flag.__set__(None, "float32")
    assert flag.__get__(True, None) == T.vector().dtype == "float32"


def test_a_client_adds_its_own_flags():
    configparser.AddConfigVar("client.width", "", configparser.IntParam(2, lambda n: n > 0))
    configparser.AddConfigVar(
        "client.kind", "", configparser.EnumStr("a", "b", allow_override=False)
    )
    assert (config.client.width, config.client.kind) == (2, "a")
    config.client.width = "7"
    assert config.client.width == 7
    for name, value in [("width", 0), ("kind", "b")]:
        with pytest.raises(ValueError, match=f"client.{name}"):
            setattr(config.client, name, value)


def test_modes_choose_the_back_end_and_whether_to_rewrite():
    def chosen(mode):
        f = theano.function([], T.constant(1), mode=mode)
        return f.backend, f.rewrite

    usual = kt.config.backend
    assert chosen(None) == chosen("FAST_COMPILE") == (usual, True)
    assert chosen(theano.Mode("py")) == ("reference", True)
    assert chosen(theano.Mode(optimizer=None).excluding("fusion")) == (usual, False)
    with theano.change_flags(linker="py", optimizer="None"):
        assert chosen(None) == ("reference", False)
    with theano.change_flags(mode="DebugMode"):
        assert chosen(None) == ("reference", False)
    for mistake in (lambda: chosen("FASTEST"), lambda: theano.Mode("gcc")):
        with pytest.raises(ValueError):
            mistake()


def test_the_default_for_unused_inputs():
    with theano.change_flags(on_unused_input="ignore"):
        assert theano.function([T.dscalar()], T.constant(3))(0) == 3


x = T.dmatrix("x")


def test_warn_float64():
    with theano.change_flags(warn_float64="raise"):
        single = T.fvector()
        assert theano.function([single], single.mean())([1, 3]) == 2
        with pytest.raises(TypeError, match="is float64"):
            theano.function([x], x + 1)
    with theano.change_flags(warn_float64="warn"), pytest.warns(UserWarning, match="is float64"):
        theano.function([x], x + 1)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("warn.sum_div_dimshuffle_bug", True),
        ("warn.subtensor_merge_bug", True),
        ("deterministic", "more"),
        ("dnn.conv.algo_bwd", "deterministic"),
    ],
)
def test_a_flag_that_is_only_stored_reads_back(flag, value):
    def read():
        found = config
        for part in flag.split("."):
            found = getattr(found, part)
        return found

    with theano.change_flags({flag: value}):
        assert read() == value
    assert read() != value


def test_compiledir_can_be_read():
    assert isinstance(config.compiledir, str) and config.compiledir
