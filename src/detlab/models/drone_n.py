"""drone-n, detlab's own detector for small objects. docs/drone-n.md gives the reasons for its layers."""

from pathlib import Path

from detlab.models.specs import Spec, read_spec
from detlab.study.model import ModelSettings


def drone_n(class_count: int, settings: ModelSettings) -> Spec:
    return read_spec(Path(__file__).with_name("drone-n.yaml"))
