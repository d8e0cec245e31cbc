"""Exporting a standalone page, and reading it back."""

import base64
import gzip
import io
import json

from bs4 import BeautifulSoup
from PIL import Image

import caffelab as caffe


def parse_page(path):
    return BeautifulSoup(path.read_text("utf-8"), "html.parser")


def export_and_parse(directory, *items, **options):
    caffe.export_lesson(directory / "lesson.html", items, **options)
    return parse_page(directory / "lesson.html")


def decode_image(element):
    return Image.open(io.BytesIO(base64.b64decode(element["src"].partition(";base64,")[2])))


def decode_explorer_states(page):
    return [json.loads(gzip.decompress(base64.b64decode(script.text))) for script in page.select("main script")]
