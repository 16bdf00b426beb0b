"""Notes on problems with the input that limit how far the results can be trusted."""

from schemas.hits import LineOutcome
from schemas.patterns import WindowPatterns
from schemas.settings.pipeline import Settings
from schemas.stats import LineStats, SessionizerStats
from stream.parsing.diagnostics import OTHER_HOST
from stream.pipeline.results import SiteOverview

MIN_PROXIED_FRACTION = 0.1
"""The fraction of page requests from a proxy's address at which the results mislead."""
_OWN_PROXY_MESSAGES = (
    "Nearly all visitors share a few addresses, so this log seems to hold a proxy's or load "
    "balancer's address and not theirs.",
    "Have the proxy send the header X-Forwarded-For, and the server log the address in it. "
    "nginx: `set_real_ip_from PROXY_ADDRESS; real_ip_header X-Forwarded-For;`. "
    "Apache: `RemoteIPHeader X-Forwarded-For` and `RemoteIPInternalProxy PROXY_ADDRESS` "
    "(mod_remoteip). If the log has that header already, add the proxy to `trusted_proxies`.",
)
_NO_CLIENT_MESSAGE = (
    "The log has no client address, so visitors with the same browser cannot be told apart and "
    "the sessions are unreliable. Log the address; in JSON or logfmt, name its key `client_ip`."
)
_CDN_MESSAGES = (
    "{share:.0%} of page requests have the address of a CDN or proxy and not the visitor's.",
    "Have the server log the address that is passed on. "
    "nginx: `set_real_ip_from RANGE;` for each of the CDN's ranges, and "
    "`real_ip_header X-Forwarded-For;`. Apache: `RemoteIPHeader X-Forwarded-For` and "
    "`RemoteIPTrustedProxy RANGE` (mod_remoteip). For Cloudflare the header is CF-Connecting-IP.",
)


def build_proxy_warning(
    stats: SessionizerStats, page_request_count: int, settings: Settings
) -> str:
    """Return the cause, effect and remedy if a proxy hides client addresses, or else ""."""
    if stats.profile.lacks_client_addresses and not stats.has_seen_ids:
        return _NO_CLIENT_MESSAGE
    proxied_fraction = min(stats.proxied_request_count / max(page_request_count, 1), 1)
    if proxied_fraction < MIN_PROXIED_FRACTION:
        return ""
    cause, remedy = _OWN_PROXY_MESSAGES if stats.profile.is_behind_proxy else _CDN_MESSAGES
    effect = (
        "Paths are cut wherever they could be several people's, so there are too many sessions "
        "and nobody is seen to return."
        if settings.sessions in ("auto", "id")
        else f"With --sessions {settings.sessions}, one session can hold several strangers."
    )
    return f"{cause.format(share=proxied_fraction)} {effect} {remedy}"


def build_site_warning(site: SiteOverview, settings: Settings) -> str:
    """Return the warning to show before the findings of `site`, or ""."""
    totals = site.snapshot.totals
    return build_proxy_warning(site.stats, totals.views - totals.inferred, settings)


def build_input_notes(outcomes: dict[LineOutcome, int]) -> list[str]:
    """Return the notes on unparsed and robot lines, given the line count of each outcome."""
    notes = []
    if unparsed := outcomes[LineOutcome.UNPARSED]:
        lines = "1 line" if unparsed == 1 else f"{unparsed:,} lines"
        notes.append(f"{lines} could not be read; unparsed.log says why.")
    if outcomes[LineOutcome.ROBOT] and not outcomes[LineOutcome.PAGE]:
        notes.append("No person viewed a page. To count robots as people, add --keep-robots.")
    return notes


def build_host_notes(
    line_stats: LineStats, omitted_site_count: int, settings: Settings
) -> list[str]:
    """Return a note on the traffic of hosts that are in no site's results, unless `site` is set."""
    line_count = line_stats.reasons.get(OTHER_HOST, 0)
    parts = [f"{line_count:,} lines for hosts that are no site"] * bool(line_count)
    parts += [f"{omitted_site_count:,} hosts with hardly a session"] * bool(omitted_site_count)
    if settings.site or not parts:
        return []
    return [f"The results leave out {' and '.join(parts)}. Name your own hosts with --site."]


def build_log_notes(site: SiteOverview, settings: Settings) -> list[str]:
    """Return the notes on what the log of `site` lacks, starting with its warning, if any."""
    profile = site.stats.profile
    notes = [warning] if (warning := build_site_warning(site, settings)) else []
    if not site.snapshot.totals.sessions:
        return notes
    if not profile.hosts:
        notes.append(
            "No referrer shows the site's host, so cached views and links cannot be found. "
            "Log referrers (the combined format), or name the host with --site."
        )
    if profile.origin_only_referrers:
        notes.append(
            "The site's referrers carry no path, so cached views and links cannot be found. "
            "The header `Referrer-Policy: strict-origin-when-cross-origin` would keep the paths."
        )
    if settings.sessions == "id" and not site.stats.has_seen_ids:
        notes.append(
            "No line has a known cookie or embedded id, so sessions go by timeout. Set `id_keys`."
        )
    return notes


def build_site_notes(site: SiteOverview, mined: WindowPatterns, settings: Settings) -> list[str]:
    """Return the log notes of `site`, followed by the notes on the limits of `mined`."""
    notes = build_log_notes(site, settings)
    if 0 < mined.itemsets.records < site.snapshot.totals.sessions:
        notes.append(
            "Patterns, queries and the findings on pairs, paths and returns are of the current "
            f"window: the latest {mined.itemsets.records:,} sessions."
        )
    for name, unit, part in (
        ("Itemsets", "sessions", mined.itemsets),
        ("Sequences", "visitors", mined.sequences),
    ):
        if part.budget_reached:
            notes.append(
                f"{name} reached the budget of {settings.pattern_budget:,} patterns, so only "
                f"those of {part.min_count:,} {unit} or more are listed."
            )
    return notes
