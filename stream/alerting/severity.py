"""The severity of a change in a rate."""

from schemas.alerts import Severity
from stream.alerting.parameter import Parameter
from stream.routes.goal_names import is_main_step

MIN_CRITICAL_SESSION_SHARE = 0.1


def classify_severity(parameter: Parameter, change: float, trial_share: float) -> Severity:
    """Return the severity of a `change` of behaviour in the rate `parameter`.

    `trial_share` is the fraction of all sessions that are its trials. A fall is critical if it is
    on a main flow, or affects `MIN_CRITICAL_SESSION_SHARE` of all sessions.
    """
    is_critical = is_main_flow(parameter) or -change * trial_share >= MIN_CRITICAL_SESSION_SHARE
    return "critical" if change < 0 and is_critical else "warning"


def is_main_flow(parameter: Parameter) -> bool:
    """Return whether `parameter` is a journey step, or the rate of reaching a cart or a goal."""
    targets = [page for page in parameter.pages if page not in parameter.given]
    return parameter.kind == "step" or any(map(is_main_step, targets))
