"""Puts the choice of boxes into a graph: the same rule as `detlab.models.nms.select`, with several labels a box."""

import numpy as np
import onnx
from onnx import ModelProto, numpy_helper

from detlab.deploy.metadata import OUTPUT
from detlab.study.evaluate import EvaluateSettings

PREFIX = "/select/"
"""Starts the name of every node and tensor that is added. A node is named after its first output."""

# Survivors keep their score in a table of zeros, so that every later shape is fixed, as TensorRT's runners need.
_SUPPRESS = """
    chosen = NonMaxSuppression <center_point_box = 1> (centred, scores, limit, iou, confidence)
    chosen_scores = GatherND (scores, chosen)
    blank = Mul (scores, zero)
    surviving = ScatterND (blank, chosen, chosen_scores)
"""
_KEEP_ALL = "surviving = Identity (scores)"
_TAIL = """
boxes (float[?, ?, ?] raw) => (float[?, ?, 6] found) {{
    columns, scores = Split <axis = 1> (raw, parts)
    centred = Transpose <perm = [0, 2, 1]> (columns)
    {survivors}
    flat = Flatten (surviving)
    padded = Pad (flat, padding)
    best, places = TopK (padded, limit)
    sizes = Shape (scores)
    candidates = Gather (sizes, last)
    place = Unsqueeze (places, last)
    label = Div (place, candidates)
    skipped = Mul (label, candidates)
    candidate = Sub (place, skipped)
    index = Expand (candidate, four_wide)
    picked = GatherElements <axis = 1> (centred, index)
    centre, size = Split <axis = 2> (picked)
    reach = Mul (size, half)
    start = Sub (centre, reach)
    end = Add (centre, reach)
    score = Unsqueeze (best, last)
    class = Cast <to = 1> (label)
    found = Concat <axis = 2> (start, end, score, class)
}}
"""


def append_selection(model: ModelProto, class_count: int, settings: EvaluateSettings, suppress: bool) -> None:
    """The output becomes (B, max_detections, 6), best first, filled up with rows of confidence 0."""
    tail = onnx.parser.parse_graph(_TAIL.format(survivors=_SUPPRESS if suppress else _KEEP_ALL))
    limit = settings.max_detections
    constants = {
        "parts": np.array([4, class_count]),
        "limit": np.array([limit]),
        "padding": np.array([0, 0, 0, limit]),
        "last": np.array([2]),
        "four_wide": np.array([1, 1, 4]),
        "iou": np.array([settings.iou], np.float32),
        "confidence": np.array([settings.confidence], np.float32),
        "zero": np.array(0, np.float32),
        "half": np.array(0.5, np.float32),
    }
    used = {name for node in tail.node for name in node.input}
    tail.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items() if name in used)
    for node in tail.node:
        node.name = node.output[0]
    tail = onnx.compose.add_prefix_graph(tail, PREFIX)
    body = model.graph
    for node in body.node:
        node.output[:] = [tail.input[0].name if name == OUTPUT else name for name in node.output]
    tail.node[-1].output[0] = OUTPUT
    body.node.extend(tail.node)
    body.initializer.extend(tail.initializer)
    _, rows, columns = body.output[0].type.tensor_type.shape.dim
    rows.dim_value, columns.dim_value = limit, 6
