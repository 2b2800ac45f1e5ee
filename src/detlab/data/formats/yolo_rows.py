"""Turns YOLO's rows into boxes. A long row is a polygon, or a box with more columns, and must not be taken wrongly."""

import numpy as np
from numpy.typing import NDArray

from detlab.data.formats.rows import Rows

_BOX = 5
"""The values of a plain row: class, x, y, width and height."""
_FARTHEST = 2
"""A box may reach over its image's edge, but a coordinate beyond this is no fraction of the image."""
_SLACK = 0.02
_MOST = 0.9
_SETTING = "Set data.extra_columns to 'ignore' if the first five values are the class and the box"


def read_boxes(rows: Rows, keypoint_values: int | None) -> tuple[Rows, NDArray[np.float64]]:
    """The sound rows, and their left, top, width and height as fractions of the image.

    `keypoint_values` is how many follow the box, where the dataset's description has `kpt_shape`.
    """
    options = rows.folder.options
    starts_with_box = keypoint_values is not None or options.extra_columns == "ignore"
    rows = rows.without(
        rows.widths < _BOX,
        lambda row: f"the row has {len(row)} values. YOLO has 5 (class x y width height), or a class and a polygon.",
    )
    if not starts_with_box:
        rows = rows.without(
            rows.widths % 2 == 0,
            lambda row: (
                f"the row has {len(row)} values, which is neither a box (5) nor a polygon (an odd number). It may end "
                f"in extra columns, such as a confidence, a track id or keypoints. {_SETTING}."
            ),
        )
        if options.extra_columns is None:
            rows = _without_ambiguous(rows)
    elif keypoint_values and options.extra_columns != "ignore":
        extra = rows.widths - _BOX
        rows = rows.without(
            (extra > 0) & ~np.isin(extra - keypoint_values, (0, 1, 2)),  # Predictions add a confidence and a track id.
            lambda row: f"the row has {len(row)} values, but `kpt_shape` asks for {_BOX + keypoint_values}.",
        )
    rows = _without_pixels(rows, starts_with_box)
    boxes = _first_four(rows)
    boxes[:, :2] -= boxes[:, 2:] / 2
    for row in [] if starts_with_box else np.flatnonzero(rows.widths > _BOX):
        points = rows.values[rows.starts[row] + 1 : rows.starts[row] + rows.widths[row]].reshape(-1, 2)
        boxes[row] = *points.min(axis=0), *np.ptp(points, axis=0)
    return rows, boxes


def _first_four(rows: Rows) -> NDArray[np.float64]:
    return np.stack([rows.column(index) for index in range(1, _BOX)], axis=1)


def _without_pixels(rows: Rows, starts_with_box: bool) -> Rows:
    if starts_with_box:
        wrong = np.abs(_first_four(rows)).max(axis=1) > _FARTHEST
    else:
        far, whole = np.abs(rows.values) > _FARTHEST, rows.values == _FARTHEST
        far[rows.starts] = whole[rows.starts] = False
        # A 2 in a polygon is a keypoint's visibility, or half of "0,2".
        wrong = rows.any(far) | (rows.any(whole) & (rows.widths > _BOX))
    return rows.without(
        wrong,
        lambda row: (
            f"{np.abs(row[1 : _BOX if starts_with_box else None]).max():g} is no fraction of the image. Divide pixel "
            "coordinates by the image's width and height, and write decimals with a point."
            + (f" {_SETTING}." if len(row) > _BOX and not starts_with_box else "")
        ),
    )


def _without_ambiguous(rows: Rows) -> Rows:
    """One problem stands for them all, since one setting decides them all."""
    if not (doubtful := _may_have_extra_columns(rows)).any():
        return rows
    first = int(doubtful.argmax())
    rows.folder.report(
        str(rows.entries[rows.owners[first]].label_file),
        int(rows.lines[first]),
        f"this row's {rows.widths[first]} values could be a polygon, or end in extra columns, such as a confidence and "
        f"a track id, or keypoints. Rows like it: {doubtful.sum():,}. {_SETTING}, or to 'polygon'.",
    )
    return rows.keep(~doubtful)


def _may_have_extra_columns(rows: Rows) -> NDArray[np.bool_]:
    """One row cannot tell, so the rows are judged as a whole set, and then file by file."""
    if not (long := rows.widths > _BOX).any():
        return long
    box = _first_four(rows)
    reach = (np.abs(box[:, :2] - 0.5) + box[:, 2:] / 2).max(axis=1)
    is_box = (box[:, 2:].min(axis=1) > 0) & (reach <= 0.5 + _SLACK)
    confidence, track = (rows.values[rows.starts + rows.widths - back] for back in (2, 1))
    is_short = rows.widths == _BOX + 2
    is_tracked = (track >= 1) & (track % 1 == 0) & (confidence > 0) & (confidence <= 1)
    is_tracked &= long & np.where(is_short, is_box | (track > 1), confidence < 1)
    if is_tracked[long].mean() >= _MOST:
        return long
    if len(widths := np.unique(rows.widths[long])) == 1:
        table = rows.values[rows.starts[long, None] + np.arange(1, widths[0])]
        if _is_no_polygon(table, bool(is_box[long].mean() >= _MOST)):
            return long
    # A tracker's output among polygons.
    others = np.bincount(rows.owners, long & ~(is_tracked & is_short), len(rows.entries))
    return long & (others == 0)[rows.owners]


def _is_no_polygon(table: NDArray[np.float64], starts_with_boxes: bool) -> bool:
    """`table` has every long row of the set without its class, and they all have one length."""
    box, rest = table[:, :4], table[:, 4:]
    if rest.shape[1] == 2:
        return starts_with_boxes or len(table) >= 5  # Hardly any set has triangles and no other polygon.
    if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all() and (rest[:, 2::3] == 2).any():
        return True
    if not starts_with_boxes or _is_convex(table.reshape(len(table), -1, 2)).mean() >= _MOST:
        return False
    if rest.shape[1] == 4:
        return True
    for step in (step for step in (2, 3) if rest.shape[1] % step == 0):
        points = rest.reshape(len(rest), -1, step)[..., :2]
        inside = (np.abs(points - box[:, None, :2]) <= box[:, None, 2:] / 2 + _SLACK).all(axis=2)
        if (inside | (points == 0).all(axis=2)).mean() >= _MOST:  # A keypoint that is not labelled lies at 0, 0.
            return True
    return False


def _is_convex(polygons: NDArray[np.float64]) -> NDArray[np.bool_]:
    edges = np.roll(polygons, -1, axis=1) - polygons
    following = np.roll(edges, -1, axis=1)
    turns = edges[..., 0] * following[..., 1] - edges[..., 1] * following[..., 0]
    return (turns.min(axis=1) >= 0) | (turns.max(axis=1) <= 0)
