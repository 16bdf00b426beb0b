"""Builders for dashboards and their panel types, using the Grafana Foundation SDK.

Pages and patterns appear only as series names, which Grafana renders as plain text.
"""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat
from grafana_foundation_sdk.builders import timeseries as series
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model

DATA_SOURCE = style.DataSourceRef("prometheus", "${source}")
type Queries = dict[str, str]
"""PromQL expressions, keyed by legend format."""
type Panel = series.Panel | stat.Panel | bargauge.Panel


class _DeployAnnotation(model.AnnotationQuery):
    """Marks each deploy. The SDK's model lacks the options of Prometheus annotations."""

    def __init__(self) -> None:
        super().__init__(name="Deploys", datasource=DATA_SOURCE, enable=True, icon_color="purple")

    def to_json(self) -> dict[str, object]:
        return super().to_json() | {
            "expr": 'max by (site) (clicksift_deploy_timestamp_seconds{site=~"$site"} > 0) * 1000',
            "useValueForTime": True,
            "titleFormat": "Deploy",
            "tagKeys": "site",
        }


def build_dashboard(
    name: str, title: str, rows: dict[str, list[Panel]], *, by_site: bool
) -> model.Dashboard:
    dashboard_links = dashboard.DashboardLink("Clicksift").type(model.DashboardLinkType.DASHBOARDS)
    # The SDK's default hides the links in a menu.
    dashboard_links.build().placement = None  # type: ignore[assignment]
    source = dashboard.DatasourceVariable("source").label("Source").type("prometheus")
    source.build().refresh = model.VariableRefresh.ON_DASHBOARD_LOAD
    builder = (
        dashboard.Dashboard(f"Clicksift: {title}")
        .uid(f"clicksift-{name}")
        .tags(["clicksift"])
        .refresh("30s")
        .time("now-3h", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(dashboard_links.tags(["clicksift"]).keep_time(True).include_vars(True))
        .with_variable(source)
    )
    if by_site:
        builder.with_variable(_build_site_variable())
    for heading, panels in rows.items():
        builder.with_row(dashboard.Row(heading))
        for panel in panels:
            builder.with_panel(panel)
    result = builder.build()
    if by_site:
        result.annotations = model.AnnotationContainer([_DeployAnnotation()])
    for panel_id, panel_model in enumerate(result.panels or (), 1):
        panel_model.id_val = panel_id
    return result


def build_time_series(
    title: str, description: str, unit: str, queries: Queries, width: int = 12
) -> series.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI)
    return (
        _configure_panel(series.Panel(), title, description, unit, queries)
        .span(width)
        .height(9)
        .axis_soft_min(0)
        .show_points(style.VisibilityMode.NEVER)
        .legend(legend.placement(style.LegendPlacement.BOTTOM))
        .tooltip(tooltip.sort(style.SortOrder.DESCENDING))
    )


def stack_series(panel: series.Panel) -> series.Panel:
    return panel.fill_opacity(40).stacking(common.StackingConfig().mode(style.StackingMode.NORMAL))


def build_stat(
    title: str, description: str, unit: str, query: str, *, critical_threshold: float = 0
) -> stat.Panel:
    """Return a stat panel, green below a non-zero `critical_threshold` and red from it."""
    steps = [model.Threshold(None, "green" if critical_threshold else "text")]
    steps += [model.Threshold(critical_threshold, "red")] if critical_threshold else []
    return (
        _configure_panel(stat.Panel(), title, description, unit, {title: query})
        .span(6)
        .height(4)
        .graph_mode(style.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    )


def build_bar_gauge(title: str, description: str, unit: str, queries: Queries) -> bargauge.Panel:
    blue = dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("blue")
    return (
        _configure_panel(bargauge.Panel(), title, description, unit, queries)
        .span(12)
        .height(9)
        .min(0)
        .color_scheme(blue)
        .orientation(style.VizOrientation.HORIZONTAL)
        .display_mode(style.BarGaugeDisplayMode.BASIC)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    )


def _configure_panel[P: (series.Panel, stat.Panel, bargauge.Panel)](
    panel: P, title: str, description: str, unit: str, queries: Queries
) -> P:
    for ref_id, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(ref_id).datasource(DATA_SOURCE)
        query.expr(expression).legend_format(legend)
        panel.with_target(query.range() if isinstance(panel, series.Panel) else query.instant())
    return panel.title(title).description(description).unit(unit).datasource(DATA_SOURCE)


def _build_site_variable() -> dashboard.QueryVariable:
    """Return a multi-value variable, whose values Grafana escapes for use after ``=~``."""
    return (
        dashboard.QueryVariable("site")
        .label("Site")
        .datasource(DATA_SOURCE)
        .query("label_values(clicksift_sessions_total, site)")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .allow_custom_value(False)
        .include_all(True)
        .all_value(".*")
        .current(model.VariableOption(text="All", value="$__all"))
    )
