"""Sizes far above real data, at which a file is refused before it can exhaust the machine."""

PIXELS = 150_000_000
"""In one image. VisDrone's largest has 3 million."""
BOXES = 20_000
"""In one image. VisDrone's fullest has 902."""
LABEL_BYTES = 32 * 2**20
"""In the text file that labels one image."""
CLASSES = 100_000
COORDINATE = 1e9
"""In pixels."""
UNPACKED_BYTES = 100 * 2**30
"""In one archive, once unpacked. COCO's training images take 19 GB."""
