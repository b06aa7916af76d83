import xml.etree.ElementTree as ElementTree

import pytest

import kroton as kt
from kroton.errors import ArgumentError, LimitError, UnsupportedError

NAMES = ['a"b\\', "{x|y}\n}", "<script>alert(1)</script>", "&lt; \\N", "\x1b[2J\0", "%d @f {0} é"]


def texts(picture):
    root = ElementTree.fromstring(picture._repr_svg_())
    return [element.text for element in root.iter("{http://www.w3.org/2000/svg}text")]


def recurrent_step():
    xs, w = kt.matrix("xs"), kt.shared([[1.0, 2.0], [3.0, 4.0]], "w")
    last, _ = kt.scan(lambda h, x: (kt.tanh(h @ w + x), None), xs[0], xs)
    cost = kt.unique(last, axis=0)[0]
    return kt.function([xs], cost, updates={w: w - kt.grad(cost, w)})


@pytest.mark.graphviz
def test_before_and_after_fusion(tmp_path):
    f = recurrent_step()
    built, fused = texts(kt.draw(f)), texts(kt.draw(f, tmp_path / "plan.PNG", fused=True))
    assert {"xs", "w", "tanh", "add", "body of Scan", "output 0", "new w"} <= set(built)
    assert {"xs", "w", "loop", "SliceRanks{axis=0} on the host"} <= set(fused)
    assert any("add" in text and "tanh" in text for text in fused)
    assert (tmp_path / "plan.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.graphviz
@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text_everywhere(name, capsys):
    x, shown = kt.vector(name), kt.errors.printable(name)
    y = kt.log(x + kt.shared([1.0, 2.0], name))
    y.name = name
    f = kt.function([x], y, name=name, profile=True, nan_guard=True)
    assert f([0, -1]).tolist() == [0, 0]
    for fused in (False, True):
        assert shown in texts(kt.draw(f, fused=fused))
    messages = [str(f.profile), repr(f), repr(x), kt.debugprint(y, file="str"), kt.pprint(y)]
    for bad in ([-5, -5], [1, 2, 3], "text"):
        with pytest.raises(kt.errors.KrotonError) as caught:
            f(bad)
        messages.append(str(caught.value))
    for message in messages:
        message = message.replace("\n", "\\n")
        assert shown in message and message.isprintable()


@pytest.mark.graphviz
def test_refusals_leave_an_old_file_alone(tmp_path, monkeypatch):
    x = y = kt.scalar()
    path = tmp_path / "graph.svg"
    path.write_text("old")
    with pytest.raises(ArgumentError, match="svg, png"):
        kt.draw(x, tmp_path / "graph.txt")
    with pytest.raises(FileNotFoundError, match="no directory"):
        kt.draw(x, tmp_path / "absent" / "graph.svg")
    for _ in range(3100):
        y = -y
    with pytest.raises(LimitError, match="draw a part"):
        kt.draw(y, path)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UnsupportedError, match="`dot` program"):
        kt.draw(x, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
