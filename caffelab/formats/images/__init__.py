"""Images at their full precision: a `Raster` is decoded, mapped to pixels in [0, 255], and then resized.

imagecodecs and tifffile are imported only where they are used: ordinary 8-bit files need neither.
"""
