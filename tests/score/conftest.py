import numpy as np
import pytest

from detlab.data.record import Detections, Split


@pytest.fixture(scope="session")
def truth_of():
    """From one list for each image, of (left, top, width, height, label) and an optional crowd flag."""

    def truth_of(*images, size=(100, 100)):
        rows = np.array([(*row, 0)[:6] for image in images for row in image], float).reshape(-1, 6)
        return Split(
            files=[f"images/{place:03}.jpg" for place in range(len(images))],
            digests=[""] * len(images),
            ids=list(range(1, len(images) + 1)),
            sizes=np.tile(size, (len(images), 1)),
            starts=np.cumsum([0, *map(len, images)]),
            boxes=rows[:, :4],
            labels=rows[:, 4].astype(int),
            ignored=(rows[:, 4] < 0) | (rows[:, 5] > 0),
            areas=rows[:, 2] * rows[:, 3],
        )

    return truth_of


@pytest.fixture(scope="session")
def detections_of():
    """From one list for each image, of (left, top, width, height, confidence, label)."""

    def detections_of(*images):
        rows = np.array([row for image in images for row in image], float).reshape(-1, 6)
        owners = np.repeat(np.arange(len(images)), [len(image) for image in images])
        return Detections(owners, rows[:, :4], rows[:, 4], rows[:, 5].astype(int))

    return detections_of
