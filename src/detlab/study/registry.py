"""The study's `registry` section: which model is put up for review, and the gates that it must pass."""

from pydantic import Field, NonNegativeFloat, PositiveFloat

from detlab.study.base import Name, Section


class RegistrySettings(Section):
    name: Name | None = Field(None, description="The registered model's name; by default the study's")
    max_latency_ms: dict[Name, PositiveFloat] = Field(
        {}, description="For each named target, the highest median latency of the network at batch 1"
    )
    max_size_mb: PositiveFloat | None = Field(
        None, description="The largest size of any of the model's exports; of its weights if it has none"
    )
    min_gain: float = Field(0.0, description="The points of AP by which the challenger must lead the champion")
    max_small_drop: NonNegativeFloat | None = Field(
        1.0, description="The points of AP that it may lose on small objects; null for no such gate"
    )
    max_class_drop: NonNegativeFloat | None = Field(
        5.0, description="The points of AP that it may lose in any one class; null for no such gate"
    )
    auto_promote: bool = Field(False, description="Make a challenger that passes every gate the champion, unasked")
    regression: PositiveFloat = Field(
        0.2, description="The weekly timing flags a champion whose latency has grown by more than this share"
    )
