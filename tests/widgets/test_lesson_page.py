"""export_lesson, checked on the file that it writes."""

import base64
import random

import numpy as np
import pytest
from IPython.display import Markdown, Math
from matplotlib.figure import Figure
from PIL import ExifTags, Image

import caffelab as caffe
from tests.support.explorer_examples import read_state_texts
from tests.support.nets import define_layer
from tests.support.pages import decode_explorer_states, decode_image, export_and_parse, parse_page

MARKUP = """</script></title></style><img src=x onerror="alert(1)"><!--{script}"""


def create_net(name="relu"):
    text = define_layer("data", "Input", "", "data", "input_param { shape { dim: [1, 2, 4, 4] } }")
    net = caffe.Net.from_text(text + define_layer(name, "ReLU", "data", "out"), engine="plain")
    net.forward(data=np.random.default_rng(0).normal(size=(1, 2, 4, 4)))
    return net


def test_markdown_has_tables_code_links_and_anchors(tmp_path):
    text = """
        # Pad &amp; stride
        [Below](#sizes-1), [next week](week4.html), https://example.org/a?b=1&copy=2, [run](javascript:alert(1)).

        ## Sizes
        | Kernel | Output |
        |---|--:|
        | 3 | 26 |

        ```python
        if a < b: pass
        ```
        ```no-such-language
        <b>
        ```
    """
    page = export_and_parse(tmp_path, text, Markdown("## Sizes"))
    assert page.title.text == page.h1.text == "Pad & stride"
    assert [heading["id"] for heading in page.select("h2")] == ["sizes", "sizes-1"]
    assert [cell.text for cell in page.select("td")] == ["3", "26"]
    assert [block.text for block in page.select("pre")] == ["if a < b: pass\n", "<b>\n"]
    assert [keyword.text for keyword in page.select("pre .k")] == ["if", "pass"]
    assert [(link["href"], link.get("target")) for link in page.select("main a")] == [
        ("#sizes-1", None),
        ("week4.html", None),
        ("https://example.org/a?b=1&copy=2", "_blank"),
        ("#harmful-link", None),
    ]
    assert page.select("main a")[2].text == "https://example.org/a?b=1&copy=2"


def test_formulas_are_outlines_that_sit_on_the_baseline(tmp_path):
    matrix = r"\begin{bmatrix} 1 & 2 \\ 3 & 4 \end{bmatrix} \text{if a < b \& c}"
    page = export_and_parse(tmp_path, f"It costs $5 or $6. `$code$` $x$ $x_j$\n\n$$\n{matrix}\n$$")
    formulas = page.select("svg.cl-math")
    assert [formula["aria-label"] for formula in formulas] == ["x", "x_j", matrix]
    assert [len(formula.select("use")) for formula in formulas[:2]] == [1, 2]
    depths = [float(formula["style"].rpartition(":")[2].removesuffix("em")) for formula in formulas]
    assert depths[2] < depths[1] < -0.2 < depths[0] <= 0
    assert "It costs $5 or $6. $code$" in page.main.text


def test_images_are_embedded_upright_and_without_metadata(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    (directory := tmp_path / "week 3").mkdir()
    (exif := Image.Exif()).update({ExifTags.Base.Orientation: 3, ExifTags.Base.Artist: "A. Teacher"})
    Image.fromarray(pixels).save(directory / "größe 1.png", exif=exif)
    frames = [Image.new("L", (4, 4), level) for level in (0, 255)]
    frames[0].save(directory / "play.gif", save_all=True, append_images=frames[1:])
    (directory / "notes.md").write_text('![A "cat"](<größe 1.png>) ![](play.gif)', "utf-8-sig")

    items = [directory / "notes.md", str(directory / "play.gif"), Image.fromarray(pixels), Image.new("L", (4800, 2))]
    photo, animation, by_name, small, large = export_and_parse(tmp_path, *items).select("img")
    np.testing.assert_array_equal(decode_image(photo), pixels[::-1, ::-1])
    assert photo["alt"] == 'A "cat"' and not decode_image(photo).getexif()
    assert decode_image(animation).n_frames == 2 and by_name["src"] == animation["src"]
    np.testing.assert_array_equal(decode_image(small), pixels)
    assert small["width"] == "180" and decode_image(large).size == (2400, 1)


def test_figures_views_and_reports_keep_their_order_and_captions(tmp_path):
    net, axes = create_net(), Figure(figsize=(2, 1)).add_axes((0, 0, 1, 1), facecolor="red", xticks=[], yticks=[])
    items = [(axes, "A *red* box"), caffe.BlobView(net), caffe.GraphView(net), net, caffe.health(net)]
    page = export_and_parse(tmp_path, *items)
    assert page.title.text == "lesson" and page.figcaption.em.text == "red"
    figure, maps, *graphs = page.select("img")
    image = decode_image(figure)
    assert image.convert("RGB").getpixel((200, 100)) == (255, 0, 0) and image.width == 2 * int(figure["width"])
    assert maps["alt"] == "BlobView" and decode_image(maps).width > 400
    assert [b"relu" in base64.b64decode(graph["src"].partition(",")[2]) for graph in graphs] == [True, True]
    assert page.main.find_all(recursive=False)[-1].select_one(".cl-report")


def test_text_never_becomes_markup(tmp_path):
    parts = [MARKUP, "\n", "\n\n", "# ", "> ", "- ", "`", "```", "*", "|a|b|\n|-|-|\n|", "[", "](a)", "&lt;b&gt;", " "]
    generator = random.Random(0)
    texts = ["".join(generator.choices(parts, k=12)) for _ in range(100)]
    page = export_and_parse(tmp_path, (Image.new("L", (1, 1)), MARKUP), *texts, title=MARKUP)
    assert page.title.text == page.h1.text == page.img["alt"] == MARKUP
    assert page.figcaption.text.strip() == MARKUP
    assert len(page.select("script")) == len(page.select("img")) == 1 and not page.select("b, [onerror]")


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("# Text", "must be a list"),
        (np.zeros((2, 2)), "must be a list"),
        ([], "is empty"),
        (["a", 3], r"items\[1\].*type int"),
        ([np.array([[-5.0, 7.0]])], "black and white.*plot_maps"),
        ([None], "type NoneType"),
        ([[[1, 2], [3, 4]]], "type list"),
        (["![](https://example.org/a.png)"], "Download it"),
        (["![](absent.png)"], "absent.png.* does not exist"),
        (["absent.md"], "absent.md.* does not exist"),
        ([f"![]({__file__})"], "as an image"),
        ([r"$\frac{a$"], "Check its braces"),
        (["$2 \times 2$"], 'r"..." strings'),
        (["$\frac{1}{2}$"], 'r"..." strings'),
        ([r"$\text{卷积}$"], "lacks a character"),
        (["$" + "x" * 10_001 + "$"], "limit is 10,000"),
    ],
)
def test_a_refused_lesson_leaves_the_previous_file(tmp_path, items, message):
    (path := tmp_path / "lesson.html").write_text("previous")
    with pytest.raises(caffe.CaffeLabError, match=message):
        caffe.export_lesson(path, items)
    assert path.read_text() == "previous" and list(tmp_path.iterdir()) == [path]


def test_a_default_explorer_is_small_and_reproducible(tmp_path):
    for name in ("a.html", "b.html"):
        caffe.ConvExplorer().export(tmp_path / name)
    content = (tmp_path / "a.html").read_bytes()
    assert len(content) < 500_000 and content == (tmp_path / "b.html").read_bytes()
    (state,) = decode_explorer_states(page := parse_page(tmp_path / "a.html"))
    assert list(state["view_states"]) == ["forward", "weight gradient", "input gradient"]
    assert all(element["src"].startswith("data:") for element in page.select("[src]"))


def test_a_real_layer_is_exported_with_its_current_values_and_its_name_as_text(tmp_path):
    text = define_layer("data", "Input", "", "data", "input_param { shape { dim: [1, 1, 2, 2] } }")
    text += define_layer("</script></title><b>", "Pooling", "data", "out", "pooling_param { kernel_size: 2 }")
    net = caffe.Net.from_text(text, engine="plain")
    explorer = caffe.ConvExplorer(net)
    net.forward(data=[[[[1, 7.5], [3, -np.inf]]]])
    explorer.export(tmp_path / "layer.html")
    (state,) = decode_explorer_states(page := parse_page(tmp_path / "layer.html"))
    assert read_state_texts(state["view_states"]["forward"]["im2col"]["grids"])["output:0:0:0"] == "7.5"
    assert "</script></title><b>" in page.title.text and not page.select("b")


def test_an_example_that_is_too_large_is_refused_with_the_fix(tmp_path):
    explorer = caffe.ConvExplorer(input=np.ones((80, 80)), kernel=3)
    with pytest.raises(caffe.CaffeLabError, match=r"items\[1\]: .*at most 50,000.*im2col=False"):
        caffe.export_lesson(tmp_path / "lesson.html", ["text", explorer])
    assert not list(tmp_path.iterdir())


def test_the_path_must_be_an_html_file(tmp_path):
    with pytest.raises(caffe.CaffeLabError, match=r"must end in \.html"):
        caffe.export_lesson(tmp_path / "notes.ipynb", ["text"])


def test_matplotlib_results_lists_and_latex_objects_are_items(tmp_path):
    figure, other = Figure(figsize=(1, 0.5)), Figure(figsize=(1, 0.5))
    axes = figure.subplots(1, 2)
    for item in (*axes, other.subplots()):
        item.set_axis_off()
    items = [(figure, axes), (axes, "Both"), axes[0].plot([[0, 1], [1, 0]]), [figure, other, "Text"], Math("x^2")]
    page = export_and_parse(tmp_path, *items)
    assert len(page.select("img")) == 5 and page.figcaption.text.strip() == "Both" and "Text" in page.main.text
    assert page.select_one("svg.cl-math")["aria-label"].endswith("x^2")


def test_the_matrices_of_a_large_example_are_left_out_unless_shown(tmp_path, monkeypatch):
    monkeypatch.setattr("caffelab.plots.diagram_offline_state.MAX_SMALL_ELEMENTS", 10)
    explorers = [caffe.ConvExplorer(size=3, pad=0, im2col=im2col) for im2col in (False, True)]
    states = decode_explorer_states(export_and_parse(tmp_path, *explorers))
    assert [sorted(state["view_states"]["input gradient"]) for state in states] == [["plain"], ["im2col", "plain"]]
