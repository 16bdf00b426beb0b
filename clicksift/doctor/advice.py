"""Recommend changes to the server's configuration or the settings, most important first."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from clicksift.doctor.diagnostics import DiagnosticReport
from clicksift.doctor.servers import (
    FULL_FORMATS,
    PLATFORM_NOTES,
    SUBREQUEST_NOTES,
    get_instruction,
    get_servers,
)
from clicksift.results.notes import build_log_notes, build_site_warning
from schemas.hits import LineOutcome
from stream.parsing.diagnostics import OTHER_HOST
from stream.parsing.source import LogSource

MIN_REPORTED_SHARE = 0.01
MAX_NAMED_FILES = 3
MIN_CONCLUSIVE_LINES = 100

_MISSING_FIELD_MESSAGES = {
    "referrer": "a referrer, so links and cached views cannot be found.",
    "agent": "a user agent, so robots that identify themselves count as people.",
    "host": "a host. If the server has several sites, their pages are mixed. Once hosts are "
    "logged, --site assigns the older lines to one of them.",
    "response time": "a response time in a known unit, so slow responses raise no alert.",
    "cookie": "a known cookie, so visitors are identified by address and user agent. If the site "
    "sets a persistent cookie, logging it links visits across networks and separates people who "
    "share an address. If a cookie is already logged, add its name to `id_keys`.",
}


class Advice(NamedTuple):
    text: str
    steps: tuple[str, ...] = ()
    configuration: str = ""
    """Server configuration, to be printed verbatim."""


def collect_advice(report: DiagnosticReport) -> list[Advice]:
    """Return all advice for `report`, most important first."""
    advisors = (_advise_on_sites, _advise_on_parsing, _advise_on_platforms, _advise_on_fields)
    return [advice for advise in advisors for advice in advise(report)]


def _advise_on_platforms(report: DiagnosticReport) -> Iterator[Advice]:
    """Yield the pitfalls of each platform that wrote a file, and note a recognized proxy."""
    sources = report.parsed_files.values()
    unfiltered = (
        source
        for source in sources
        if not any(stack[-1].internal_requests for stack in source.formats)
    )
    for notes, affected in ((SUBREQUEST_NOTES, unfiltered), (PLATFORM_NOTES, sources)):
        servers = _list_servers(affected)
        yield from (Advice(f"{server}: {notes[server]}") for server in servers if server in notes)
    if "HAProxy" in _list_servers(sources) and report.overview.parser_stats.reasons.get(OTHER_HOST):
        yield Advice(
            "HAProxy logs the host only for HTTP/2, so with several sites the other requests are "
            "ignored unless the header is captured.",
            _list_instructions(["HAProxy"], "host"),
        )
    if any(any(site.stats.profile.forwarding_proxies.levels) for site in report.overview.sites):
        yield Advice(
            "Visitors arrive through a proxy that is not on the built-in list. It was recognized "
            "from the traffic, and its forwarded addresses are used. Add its ranges to "
            "`trusted_proxies`, so that its rarely seen servers are trusted too."
        )


def _advise_on_fields(report: DiagnosticReport) -> Iterator[Advice]:
    """Yield advice on each useful field that is not logged, and then formats that have them all."""
    files_by_missing_field = {
        field: _find_files_without(report, field) for field in _MISSING_FIELD_MESSAGES
    }
    for field, files in files_by_missing_field.items():
        servers = _list_servers(files.values())
        steps = _list_instructions(servers, field)
        if full_format_servers := [server for server in servers if server in FULL_FORMATS]:
            steps += (f"{' or '.join(full_format_servers)}: use the format below.",)
        if steps or (files and field != "cookie"):
            scope = _describe_files(files, report)
            yield Advice(f"No line{scope} has {_MISSING_FIELD_MESSAGES[field]}", steps)
    sources = (source for files in files_by_missing_field.values() for source in files.values())
    for server in _list_servers(sources):
        if server in FULL_FORMATS:
            text = (
                f"For {server}, this format also flags prefetches, and needs no setting. "
                "Replace NAME with your visitor cookie, or omit that field."
            )
            yield Advice(text, configuration=FULL_FORMATS[server])


def _advise_on_sites(report: DiagnosticReport) -> Iterator[Advice]:
    """Yield the notes that `analyze` would print, each once for all the sites that share it."""
    overview = report.overview
    sites_by_advice: dict[Advice, list[str]] = {}
    for site in overview.sites:
        warning = build_site_warning(site, overview.settings)
        for note in build_log_notes(site, overview.settings):
            steps = (
                _list_instructions(_list_servers(report.parsed_files.values()), "proxy")
                if note == warning
                else ()
            )
            sites_by_advice.setdefault(Advice(note, steps), []).append(site.name)
    for advice, names in sites_by_advice.items():
        prefix = f"{', '.join(names)}: " if len(overview.sites) > 1 else ""
        yield advice._replace(text=prefix + advice.text)


def _advise_on_parsing(report: DiagnosticReport) -> Iterator[Advice]:
    """Yield advice on unparsed lines, an unmatched `log_format`, missing zones and late lines."""
    settings = report.overview.settings
    checks: list[tuple[Callable[[LogSource], object], str]] = [
        (
            lambda source: source.unparsed_count > MIN_REPORTED_SHARE * source.line_count,
            "Many lines{scope} cannot be parsed. If they are requests, set `log_format` to the "
            "server's own log_format or LogFormat line. Other messages are harmless.",
        ),
        (
            lambda source: settings.log_format and not source.matches_log_format,
            "The lines{scope} do not match `log_format`, so their format was detected instead. "
            "Copy the setting from the server's configuration again.",
        ),
        (
            lambda source: settings.timezone == "UTC" and "zone" not in source.observed_fields,
            "The timestamps{scope} have no time zone, and are read as UTC. If the server logs "
            'local time, set `timezone`, as in `timezone = "Europe/Berlin"`.',
        ),
    ]
    for is_affected, message in checks:
        if files := [name for name, source in report.parsed_files.items() if is_affected(source)]:
            yield Advice(message.format(scope=_describe_files(files, report)))


def _find_files_without(report: DiagnosticReport, field: str) -> dict[str, LogSource]:
    """Return the parsed files in which no line has `field`, if logging it would help."""
    overview = report.overview
    has_ids = any(site.stats.has_seen_ids for site in overview.sites)
    # Only lines that are not robots' are searched for a host or a cookie.
    has_no_pages = not overview.parser_stats.outcomes.get(LineOutcome.PAGE)
    is_irrelevant = {
        "host": has_no_pages,
        "cookie": has_no_pages or has_ids or overview.settings.sessions != "auto",
    }
    if is_irrelevant.get(field):
        return {}
    files = report.parsed_files
    # Among many small files, some lack a field by chance.
    logging_formats = {
        source.format_description for source in files.values() if field in source.observed_fields
    }
    return {
        name: source
        for name, source in files.items()
        if field not in source.observed_fields
        and (
            source.line_count >= MIN_CONCLUSIVE_LINES
            or source.format_description not in logging_formats
        )
    }


def _list_servers(sources: Iterable[LogSource]) -> list[str]:
    """Return the distinct servers that may have written `sources`."""
    return list(
        dict.fromkeys(name for source in sources for name in get_servers(source.format_names[0]))
    )


def _list_instructions(servers: list[str], field: str) -> tuple[str, ...]:
    return tuple(filter(None, (get_instruction(server, field) for server in servers)))


def _describe_files(files: Iterable[str], report: DiagnosticReport) -> str:
    """Return a phrase such as `` of a.log``, or an empty string if `files` are all the files."""
    names = list(files)
    if len(names) == len(report.parsed_files):
        return ""
    return f" of {', '.join(names) if len(names) <= MAX_NAMED_FILES else f'{len(names)} files'}"
