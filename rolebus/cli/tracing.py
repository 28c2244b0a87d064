"""ROLEBUS_OTEL, which has any command export spans."""

from __future__ import annotations

import functools
import os

from rolebus.errors import UsageError
from rolebus.importing import needing_extra


@functools.cache
def tracing() -> object | None:
    """The hook, if it is asked for. OpenTelemetry's own variables say where the spans go."""
    asked = os.environ.get("ROLEBUS_OTEL", "").lower()
    if asked in ("", "off"):
        return None
    if asked not in ("on", "content"):
        raise UsageError(f'ROLEBUS_OTEL is off, on or content; got "{asked}".')
    with needing_extra("otel", "Tracing"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

    from rolebus.otel import Tracing

    provider = TracerProvider(
        resource=Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "rolebus")})
    )
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return Tracing(provider, content=asked == "content")
