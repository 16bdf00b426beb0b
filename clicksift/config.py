"""Loads settings from a TOML file and from flags. Each error message names the setting."""

import tomllib
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from schemas.errors import UserError
from schemas.settings.pipeline import Settings
from schemas.sitemap import SiteMap, SiteMapLink
from schemas.times import format_duration, parse_duration
from stream.parsing.enrichment.urls import (
    build_page_name,
    get_site_key,
    normalize_host,
    normalize_path,
    split_url,
)
lazy from stream.parsing.enrichment.pages import compile_rule
lazy from stream.parsing.enrichment.proxies import ClientResolver
lazy from stream.parsing.formats.directives import parse_log_format
lazy from stream.parsing.tokenizer.timestamps import DefaultTimeZone

MAX_SLIDES_IN_WINDOW = 10_000
_QUOTING_HINT = "Text needs quotes, and text with quotes or backslashes goes between ''' and '''"


def load_settings(config_path: Path | None, flags: Mapping[str, Any]) -> Settings:
    """Return the settings of `config_path`, overridden by those `flags` that are not `None`."""
    struct_info = inspect.type_info(Settings)
    assert isinstance(struct_info, inspect.StructType)
    values: dict[str, Any] = {}
    if config_path:
        try:
            table = tomllib.loads(_read_text(config_path))
        except tomllib.TOMLDecodeError as error:
            raise UserError(f"{config_path} is not valid TOML: {error}. {_QUOTING_HINT}") from error
        values = _convert_table(table, struct_info, f"{config_path}: ", config_path.parent)
    for name, value in flags.items():
        if value is not None:
            values |= _convert_table({name.replace("_", "-"): value}, struct_info, "--", Path())
    settings = _validate_settings(Settings(**values), "slide_s" in values)
    if config_path:
        _validate_parser_settings(settings, f"{config_path}: ")
    return settings


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text") from error


def _convert_table(
    table: Mapping[str, Any], struct: inspect.StructType, error_prefix: str, base_directory: Path
) -> dict[str, Any]:
    """Convert a TOML `table` to the keyword arguments of `struct`."""
    fields = {field.name.removesuffix("_s"): field for field in struct.fields}
    types = {field.name: field.type for field in msgspec.structs.fields(struct.cls)}
    values = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name not in fields:
            close_matches = get_close_matches(name, fields, n=1)
            hint = (
                f"did you mean {close_matches[0]}?"
                if close_matches
                else f"there are {', '.join(fields)}"
            )
            raise UserError(f"{error_prefix}{key} is not a setting; {hint}")
        field = fields[name]
        if field.name in values:
            raise UserError(f"{error_prefix}{key} is set twice")
        try:
            normalized = _normalize_value(
                field.name, field.type, value, f"{error_prefix}{key}.", base_directory
            )
            values[field.name] = msgspec.convert(normalized, types[field.name], strict=False)
        except ValueError as error:
            raise UserError(f"{error_prefix}{key}: {error}") from error
    return values


def _normalize_value(
    name: str, field_type: inspect.Type, value: Any, error_prefix: str, base_directory: Path
) -> Any:
    """Convert `value` from its user syntax, such as ``5m`` or ``1%``, to suit `field_type`."""
    if isinstance(field_type, inspect.UnionType) and isinstance(
        field_type.types[0], inspect.LiteralType
    ):
        field_type = field_type.types[0]
    if isinstance(field_type, inspect.StructType) and isinstance(value, dict):
        return _convert_table(value, field_type, error_prefix, base_directory)
    if name == "site_map":
        return read_site_map(base_directory / str(value))
    if name.endswith("_s"):
        return parse_duration(str(value))
    if isinstance(field_type, inspect.LiteralType):
        if (choice := str(value).strip().lower()) not in field_type.values:
            raise ValueError(f"{value!r} is not one of {', '.join(map(str, field_type.values))}")
        return choice
    if isinstance(field_type, inspect.FloatType):
        return _parse_number(value)
    if isinstance(field_type, inspect.VarTupleType):
        items = value if isinstance(value, list) else [value]
        if name == "site":
            return [[_parse_host(alias) for alias in str(item).split(",")] for item in items]
        if name == "trusted_proxies" or name.endswith("_keys"):
            items = [word for item in items for word in str(item).lower().replace(",", " ").split()]
        return [
            _normalize_value("", field_type.item_type, item, error_prefix, base_directory)
            for item in items
        ]
    return value


def _parse_number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return float(value.strip().removesuffix("%")) / (100 if "%" in value else 1)
    except ValueError:
        raise ValueError(f"{value!r} is not a number such as 0.01 or 1%") from None


def _parse_host(value: str) -> str:
    text = value.strip()
    try:
        encoded = text.encode("idna") if "/" not in text and ":" not in text else text.encode()
    except UnicodeError:
        encoded = b""
    if not (host := split_url(encoded)[0] or normalize_host(encoded.decode().rstrip("/"))):
        raise ValueError(f"{value!r} is not a host name such as www.example.com")
    return host


def _validate_settings(settings: Settings, has_explicit_slide: bool) -> Settings:
    """Check the constraints between settings. Shorten a default slide that exceeds the window."""
    window, slide = settings.window_s, settings.slide_s
    if not has_explicit_slide and window < slide:
        return msgspec.structs.replace(settings, slide_s=window)
    if not slide <= window <= MAX_SLIDES_IN_WINDOW * slide:
        raise UserError(
            f"the window ({format_duration(window)}) must hold from 1 to "
            f"{MAX_SLIDES_IN_WINDOW:,} slides ({format_duration(slide)})"
        )
    keys = [key for hosts in settings.site for key in set(map(get_site_key, hosts))]
    if duplicate_key := next((key for key in keys if keys.count(key) > 1), None):
        raise UserError(
            f"{duplicate_key} is in two sites; put commas between the hosts of one site"
        )
    return settings


_PARSER_SETTINGS = ("log_format", "timezone", "trusted_proxies", "path_rules")


def _validate_parser_settings(settings: Settings, error_prefix: str) -> None:
    """Validate `_PARSER_SETTINGS`. The parser is slow to import, so defaults are not checked."""
    defaults = Settings()
    if all(getattr(settings, name) == getattr(defaults, name) for name in _PARSER_SETTINGS):
        return
    checks: dict[str, Callable[[Any], object]] = {
        "log_format": lambda formats: list(map(parse_log_format, formats)),
        "timezone": DefaultTimeZone,
        "trusted_proxies": ClientResolver,
        "path_rules": lambda rules: list(map(compile_rule, rules)),
    }
    for name, check in checks.items():
        try:
            check(getattr(settings, name))
        except ValueError as error:
            raise UserError(f"{error_prefix}{name}: {error}") from error


def read_site_map(path: Path) -> SiteMap:
    """Read the site map at `path`, and normalize its file names to page names."""
    try:
        site_map = msgspec.json.decode(_read_text(path), type=SiteMap)
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is not a site map: {error}") from error
    pages: SiteMap = {}
    for file, links in site_map.items():
        pages.setdefault(_normalize_page(file), []).extend(
            SiteMapLink(
                {area.lower(): _normalize_page(target) for area, target in link.loads.items()},
                link.type.strip().lower(),
            )
            for link in links
        )
    return pages


def _normalize_page(file: str) -> str:
    path, _, query = split_url(file.encode())[1].partition(b"?")
    return build_page_name(normalize_path(b"/" + path.lstrip(b"/")), query)
