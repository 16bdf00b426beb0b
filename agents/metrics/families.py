"""Constructors for Clicksift's metric families and label values."""

from hashlib import blake2s

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

MAX_LABEL_CHARACTERS = 200


def create_counter(name: str, description: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"clicksift_{name}", description, labels=labels)


def create_gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"clicksift_{name}", description, labels=labels)


def create_histogram(name: str, description: str, *labels: str) -> HistogramMetricFamily:
    return HistogramMetricFamily(f"clicksift_{name}", description, labels=labels)


def create_scalar_gauge(name: str, description: str, value: float) -> GaugeMetricFamily:
    """Return a gauge that has no labels and one `value`."""
    return GaugeMetricFamily(f"clicksift_{name}", description, value)


def truncate_label(text: str) -> str:
    """Limit `text` to `MAX_LABEL_CHARACTERS`. A truncated text ends in a digest, to stay unique."""
    if len(text) <= MAX_LABEL_CHARACTERS:
        return text
    suffix = "..." + blake2s(text.encode(), digest_size=8).hexdigest()
    return text[: MAX_LABEL_CHARACTERS - len(suffix)] + suffix
