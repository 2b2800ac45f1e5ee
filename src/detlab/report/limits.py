"""The study's limits on the model to ship. The report chooses by them, and the review checks them. Light to import."""

from pydantic import BaseModel

from detlab.deploy.benchmark.result import ExportResult
from detlab.study.registry import RegistrySettings


class Check(BaseModel):
    """One condition, and whether a model meets it. A figure that was not measured passes nothing."""

    name: str
    passed: bool
    detail: str
    measured: bool = True


def gated_latency(export: ExportResult, settings: RegistrySettings) -> float | None:
    """The latency that `registry.max_latency_ms` limits, in milliseconds at batch 1; None if it was not measured."""
    figures = {
        "network_p50": export.p50_ms,
        "network_p95": export.p95_ms,
        "end_to_end_p50": export.end_to_end_p50_ms,
        "end_to_end_p95": export.timings[0].end_to_end.p95_ms if export.timings else None,
    }
    return figures[settings.latency_figure]


def largest_size(exports: list[ExportResult], weights_mb: float) -> float:
    """The size that `registry.max_size_mb` limits."""
    return max((export.size_mb for export in exports if export.size_mb), default=weights_mb)


def limit_checks(exports: list[ExportResult], weights_mb: float, settings: RegistrySettings) -> list[Check]:
    """Check one model against the study's limits.

    Args:
        exports: The model's export on each target.
        weights_mb: The size of its weights, which counts where it has no export.
        settings: The study's `registry` section.

    Example:
        >>> [(check.name, check.passed) for check in limit_checks([], 5.0, RegistrySettings(max_size_mb=8))]
        [('exports', False), ('size', True)]
    """
    checks = [_exports_check(exports)]
    for target, limit in settings.max_latency_ms.items():
        latency = next((gated_latency(export, settings) for export in exports if export.target == target), None)
        found = "not measured" if latency is None else f"{latency:.2f} ms"
        checks.append(
            Check(
                name=f"latency on {target}",
                passed=latency is not None and latency <= limit,
                detail=f"{found} ({settings.latency_name}); at most {limit:g} ms",
                measured=latency is not None,
            )
        )
    if (largest := settings.max_size_mb) is not None:
        size = largest_size(exports, weights_mb)
        checks.append(Check(name="size", passed=size <= largest, detail=f"{size:.2f} MB; at most {largest:g}"))
    return checks


def _exports_check(exports: list[ExportResult]) -> Check:
    if failed := [export.target for export in exports if export.passed is False]:
        return Check(name="exports", passed=False, detail=f"failed on {', '.join(failed)}")
    if verified := [export.target for export in exports if export.passed]:
        return Check(name="exports", passed=True, detail=f"verified on {', '.join(verified)}")
    detail = "verified on no target yet" if exports else "it has none. List its run under `exports`, with a target"
    return Check(name="exports", passed=False, detail=detail, measured=False)
