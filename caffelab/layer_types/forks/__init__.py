"""The layer types and fields that Caffe's forks add. They declare their settings as any user's layer does."""

from . import bn, detection, fields, lstm, mobile, rearranging, regions, resizing, ssd, video, yolo  # noqa: F401
