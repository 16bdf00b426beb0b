"""Page view identification (thesis 5.1.3): finds which files are displayed together."""

from collections.abc import Sequence

from msgspec import Struct

from schemas.sitemap import TOP_FRAME, SiteMap, SiteMapLink

MAX_VIEW_LOAD_S = 30
"""The files of one view are requested within this time of the first."""
MAIN_FRAME = "main"
FRAME_LINK_TYPE = "frame"
MAX_FRAME_DEPTH = 8


class FileRequest(Struct, gc=False):
    """A request for a file that may be part of a framed view."""

    event_time: int
    page: str
    referrer: str | None


class FrameSet(Struct, gc=False):
    """The files that a browser displays at one time: one entry in its history."""

    page: str
    """The file in the main frame, or else in the last frame."""
    referrers: tuple[str, ...]
    """Every file that can be a referrer: those displayed, and their enclosing framesets."""
    files: tuple[str, ...] = ()
    """The files shown, if there are several."""
    areas: tuple[tuple[str, str], ...] = ()
    """The file in each frame area, if there are frames."""


def find_framed_files(site_map: SiteMap) -> list[str]:
    """Return the framesets of `site_map`, and the files that its links load into frames."""
    links = [(file, link) for file, links in site_map.items() for link in links]
    framesets = [file for file, link in links if link.type == FRAME_LINK_TYPE]
    loads = [link.loads for _, link in links if link.loads.keys() != {TOP_FRAME}]
    return [*framesets, *(file for load in loads for file in load.values())]


def load_view(
    site_map: SiteMap, current: FrameSet | None, requests: Sequence[FileRequest], first: int
) -> tuple[FrameSet, int]:
    """Return the frame set that `requests[first]` leads to, and how many requests load it.

    `current` is the previous frame set, which matters only if it has frames.
    """
    request = requests[first]
    loads = _find_link(site_map.get(request.referrer or "", ()), requests, first)
    areas, framesets = {}, []
    if current and TOP_FRAME not in loads and request.referrer in current.referrers:
        areas = dict(current.areas)
        framesets = (
            [file for file in current.referrers if file not in areas.values()] if areas else []
        )
    request_count = _count_loading_requests(
        requests, first, first, request.referrer, list(loads.values())
    )
    for _ in range(MAX_FRAME_DEPTH):
        areas |= loads
        inner: dict[str, str] = {}
        for area, file in loads.items():
            if frames := next(
                (link.loads for link in site_map.get(file, ()) if link.type == FRAME_LINK_TYPE),
                None,
            ):
                request_count += _count_loading_requests(
                    requests, first, first + request_count, file, list(frames.values())
                )
                framesets.append(areas.pop(area))
                inner |= frames
        if not (loads := inner):
            break
    files = tuple(areas.values()) or (request.page,)
    framed_areas = tuple(areas.items()) if TOP_FRAME not in areas or len(areas) > 1 else ()
    page, referrers = areas.get(MAIN_FRAME, files[-1]), (*files, *framesets)
    return FrameSet(page, referrers, files if len(files) > 1 else (), framed_areas), request_count


def _find_link(
    links: Sequence[SiteMapLink], requests: Sequence[FileRequest], first: int
) -> dict[str, str]:
    """Return the file by frame area that the link behind `requests[first]` loads.

    This is FindLink of Table 5.4, allowing for cached files. If several of `links` explain equally
    many of the next requests, the result is what they have in common.
    """
    request = requests[first]
    candidates = [link.loads for link in links if request.page in link.loads.values()]
    if not candidates:
        return {TOP_FRAME: request.page}
    request_counts = [
        _count_loading_requests(requests, first, first, request.referrer, list(loads.values()))
        for loads in candidates
    ]
    best = [
        loads
        for loads, count in zip(candidates, request_counts, strict=True)
        if count == max(request_counts)
    ]
    common = {
        area: file
        for area, file in best[0].items()
        if all(other.get(area) == file for other in best)
    }
    return common if request.page in common.values() else best[0]


def _count_loading_requests(
    requests: Sequence[FileRequest], first: int, start: int, referrer: str | None, files: list[str]
) -> int:
    """Count the consecutive requests from `start` that load one of `files` for the view at `first`.

    Each matched file is removed from `files`.
    """
    count = 0
    for request in requests[start : start + len(files)]:
        is_in_time = request.event_time - requests[first].event_time <= MAX_VIEW_LOAD_S
        if not (is_in_time and request.referrer == referrer and request.page in files):
            break
        files.remove(request.page)
        count += 1
    return count
