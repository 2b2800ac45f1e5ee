"""The study's `registry` section: the limits on the model to ship, and the checks that it must pass in review."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from detlab.study.base import Name, Section

LatencyFigure = Literal["end_to_end_p95", "end_to_end_p50", "network_p95", "network_p50"]


class RegistrySettings(Section):
    name: Name | None = Field(None, description="The registered model's name; by default the study's")
    max_latency_ms: dict[Name, PositiveFloat] = Field(
        {}, description="For each named target, the highest latency at batch 1. `latency_figure` says which latency"
    )
    latency_figure: LatencyFigure = Field(
        "end_to_end_p95",
        description="What `max_latency_ms` limits: the time from image to boxes (`end_to_end`) or of the network "
        "alone, as its 95th percentile or its median",
    )
    max_size_mb: PositiveFloat | None = Field(
        None, description="The largest size of any of the model's exports; of its weights if it has none"
    )
    min_ap: float = Field(1.0, ge=0, le=100, description="The lowest AP that a champion and its exports may have")
    min_gain: float = Field(
        0.0, description="The points of AP by which the challenger must lead the champion. At 0, a tie is no lead"
    )
    max_small_drop: NonNegativeFloat | None = Field(
        1.0, description="The points of AP that it may lose on small objects; null for no such check"
    )
    max_class_drop: NonNegativeFloat | None = Field(
        5.0, description="The points of AP that it may lose in any one class; null for no such check"
    )
    first_champion: Name | None = Field(
        None, description="A run, such as the model in use today, that becomes the champion where there has been none"
    )
    auto_promote: bool = Field(False, description="Make a challenger that passes every check the champion at once")
    regression: PositiveFloat = Field(
        0.2, description="The weekly timing flags a champion whose latency has grown by more than this share"
    )

    @property
    def latency_name(self) -> str:
        """`latency_figure` in words, such as "p95 from image to boxes"."""
        span, _, percentile = self.latency_figure.rpartition("_")
        statistic = "median" if percentile == "p50" else percentile
        return f"{statistic} {'of the network alone' if span == 'network' else 'from image to boxes'}"
