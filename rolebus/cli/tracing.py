"""ROLEBUS_OTEL, which has any command export spans."""

from __future__ import annotations

import functools
import os

from rolebus.errors import UsageError
from rolebus.importing import needing_extra


def _setting(*names: str) -> tuple[str, str]:
    """The first of these variables that is set, with its value."""
    return next(((name, value) for name in names if (value := os.environ.get(name, "").strip().lower())), ("", ""))


@functools.cache
def tracing() -> object | None:
    """The hook, if it is asked for. OpenTelemetry's own variables say where the spans go."""
    asked = os.environ.get("ROLEBUS_OTEL", "").lower()
    if asked in ("", "off"):
        return None
    if asked not in ("on", "content"):
        raise UsageError(f'ROLEBUS_OTEL is off, on or content; got "{asked}".')
    exporter = _setting("OTEL_TRACES_EXPORTER")
    if exporter[1] == "none":
        return None
    protocol = _setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    for (name, value), supported in (exporter, "otlp"), (protocol, "http/protobuf"):
        if value not in ("", supported):
            raise UsageError(
                f'{name} is "{value}", but ROLEBUS_OTEL exports only OTLP over HTTP. Set it to {supported}, '
                "or give the team rolebus.otel.Tracing with a provider of your own."
            )
    with needing_extra("otel", "Tracing"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

    from rolebus.otel import Tracing

    service = OTELResourceDetector().detect().attributes.get("service.name") or "rolebus"
    provider = TracerProvider(resource=Resource.create({"service.name": service}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return Tracing(provider, content=asked == "content")
