"""The report: `report.html`, and what `watch` and `worker` serve. See docs/report.md.

`document` builds the JSON, with the sessions as a `dataset` that the browser filters. `html` embeds
it with the static files: `script/` holds shared code, `views/` has a file for each view, and
`echarts/` is an unmodified Apache ECharts release.
"""
