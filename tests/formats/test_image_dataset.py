"""ImageDataset's sources: directories, lists and CSV files."""

import numpy as np
import pytest
from PIL import Image

import caffelab as caffe

ROWS = [("cat/a 1.jpg", "cat"), ("cat/b.PNG", "cat"), ("dog/a 1.jpg", "golden retriever"), ("dog/é.jpg", "café")]
LINES = ["path,label", *map(",".join, ROWS)]
TEXT = "\n".join(LINES) + "\n"


def write_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2)).save(directory / name, "png")
    return directory


def list_rows(dataset, root):
    labels = [np.flatnonzero(row) if dataset.is_multi_label else [row] * int(row >= 0) for row in dataset.labels]
    names = ["+".join(dataset.classes[index] for index in row) for row in labels]
    return [(path.removeprefix(f"{root}/"), name) for path, name in zip(dataset.paths, names)]


def read_table(root, content, **options):
    write_files(root, [name for name, _ in ROWS])
    (root / "labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return list_rows(caffe.ImageDataset(root / "labels.csv", **options), root)


TABLES = {
    "plain": TEXT,
    "bom": "\ufeff" + TEXT,
    "crlf": TEXT.replace("\n", "\r\n"),
    "capitalized label": TEXT.replace("PNG,cat", "PNG,Cat"),
    "cr": TEXT.replace("\n", "\r"),
    "semicolons": "sep=;\n" + TEXT.replace(",", ";"),
    "utf-16 with tabs": TEXT.replace(",", "\t").encode("utf-16"),
    "windows-1252": TEXT.encode("cp1252"),
    "title": "Pets, as of May,\n,\n" + TEXT,
    "title without header": "Pets,\n" + "\n".join(LINES[1:]),
    "empty rows and columns": "\n,,,\n".join(f",{line},," for line in LINES),
    "quotes and padding": "\n".join('"' + line.replace(",", '" , "') + ' "' for line in LINES),
    "footer and repeated header": "\n".join([*LINES[:3], LINES[0], *LINES[3:], "Total,4"]),
    "backslashes and case": TEXT.replace("cat/", ".\\Cat\\").replace("PNG", "png"),
    "absolute windows paths": TEXT.replace("cat/", "C:\\Pets\\cat\\").replace("dog/", "C:\\Pets\\dog\\"),
    "no suffixes": TEXT.replace(".jpg", "").replace(".PNG", ""),
    "other columns": "\n".join([",Class Name,class_id,file", *(f"{i},{b},7,{a}" for i, (a, b) in enumerate(ROWS))]),
}


@pytest.mark.parametrize("name", TABLES)
def test_spreadsheet_variants_give_the_same_rows(tmp_path, name):
    assert read_table(tmp_path, TABLES[name]) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        "file,label\n{0},a;b\n{1},b\n{2},a",
        'file,label\n{0},"a, b"\n{1},b\n{2},a',
        "file;label\n{0};a,b\n{1};b\n{2};a",
        "file,tags\n{0},a b\n{1},b\n{2},a",
        "file,label\n{0},\"['a', 'b']\"\n{1},['b']\n{2},['a']",
        "file,a,b\n{0},1,1.0\n{1},0,TRUE\n{2},x,",
        "file,label 1,label 2\n{0},a,b\n{1},b,\n{2},a,",
        "{0},a,b\n{1},b\n{2},a",
        "{0},a\n{1},b\n{0},b\n{2},a",
    ],
)
def test_multi_label_forms(tmp_path, text):
    names = [name for name, _ in ROWS]
    assert read_table(tmp_path, text.format(*names)) == list(zip(names, ["a+b", "b", "a"]))


def test_ambiguous_and_damaged_tables(tmp_path):
    text = "file,color,age\ncat/b.PNG,red,3\ncat/é.jpg,,4"
    with pytest.raises(caffe.CaffeLabError, match=r"labels\.csv.*label_column='color'"):
        read_table(tmp_path, text)
    assert read_table(tmp_path, text, label_column="Color") == [("cat/b.PNG", "red"), ("cat/é.jpg", "")]
    assert read_table(tmp_path, 'b,"tench, Tinca"\né,hot dog') == [
        ("cat/b.PNG", "tench, Tinca"),
        ("dog/é.jpg", "hot dog"),
    ]
    for content, message in [
        ("", "empty"),
        ("x,y", "root="),
        (b"PK\3\4\0\0", "not a CSV"),
        ('a.jpg,"x\nb.jpg,y', "quot"),
    ]:
        with pytest.raises(caffe.CaffeLabError, match=message):
            read_table(tmp_path, content)


def test_directory_with_metadata_files_and_links(tmp_path):
    images = ["pets/cat/1.JPG", "pets/cat/old/2.jpeg", "pets/dog/3"]
    metadata = ["__MACOSX/pets/cat/1.JPG", "pets/cat/._1.JPG", "pets/cat/Thumbs.db", "pets/.cache/4.png"]
    root = write_files(tmp_path / "set", [*images, *metadata, "pets/notes/5.txt", "../outside/6.png"])
    for name, target in {"loop": root, "up": tmp_path, "dogs": root / "pets/dog"}.items():
        (root / "pets/cat" / name).symlink_to(target)
    dataset = caffe.ImageDataset(root)
    assert list_rows(dataset, root) == list(zip(images, ["cat", "cat", "dog"]))
    assert dataset.ignored == [str(root / "pets/notes/5.txt")]
    root = write_files(tmp_path / "splits", ["train/10/a.png", "train/9/b.png", "val/9/c.png"])
    assert caffe.ImageDataset(root).classes == ["9", "10"]


def test_lists_and_stratified_split(tmp_path):
    paths, labels = [f"{index}.png" for index in range(40)], ["a"] * 30 + ["b"] * 10
    dataset = caffe.ImageDataset(paths, labels, root=tmp_path)
    assert list_rows(caffe.ImageDataset(dict(zip(paths, labels)), root=tmp_path), tmp_path) == list(zip(paths, labels))
    train, test = dataset.split(0.2)
    assert np.bincount(test.labels).tolist() == [6, 2]
    assert sorted([*train, *test]) == sorted(dataset)
    with pytest.raises(caffe.CaffeLabError, match="40 paths and 1 labels"):
        caffe.ImageDataset(paths, ["a"])
