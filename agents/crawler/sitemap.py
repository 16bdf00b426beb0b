"""Converts a crawl to the site map of thesis 4.1, which gives each link a frame area.

A link without a target loads into the area of its own file: a frame, if the file appears in one.
"""

from agents.crawler.document import IFRAME, CrawlResult, PageReference
from schemas.sitemap import POST_LINK_TYPE, TOP_FRAME, SiteMap, SiteMapLink, build_text_entry
from stream.sessions.frames import FRAME_LINK_TYPE

SELF_TARGETS = ("", "_self")


def build_site_map(crawl_result: CrawlResult) -> SiteMap:
    """Return the frames, links and words of each page of `crawl_result`."""
    references = {
        page: [
            reference._replace(page=crawl_result.redirects.get(reference.page, reference.page))
            for reference in page_references
        ]
        for page, (page_references, _) in sorted(crawl_result.documents.items())
    }
    frames = {
        page: _get_frame_files(page_references) for page, page_references in references.items()
    }
    areas = _FrameAreas(references, frames)
    pages: SiteMap = {}
    for page, page_references in references.items():
        loads = dict.fromkeys(
            (reference.type, areas.get_target_area(page, reference), reference.page)
            for reference in page_references
            if reference.type != FRAME_LINK_TYPE
            and (reference.page != page or reference.type == POST_LINK_TYPE)
        )
        pages[page] = [
            *([SiteMapLink(frames[page], FRAME_LINK_TYPE)] if frames[page] else []),
            *(SiteMapLink({area: target}, link_type) for link_type, area, target in loads),
            build_text_entry(crawl_result.documents[page].words),
        ]
    return pages


def _get_frame_files(references: list[PageReference]) -> dict[str, str]:
    """Return the file in each frame. An unnamed frame is numbered, and so is one named ``top``,
    which denotes the entire view.
    """
    frames = (reference for reference in references if reference.type == FRAME_LINK_TYPE)
    return {
        reference.target
        if reference.target not in ("", TOP_FRAME)
        else f"{FRAME_LINK_TYPE}{number}": reference.page
        for number, reference in enumerate(frames, 1)
    }


class _FrameAreas:
    """Determines the frame area in which each file is displayed, following links from framesets."""

    def __init__(
        self, references: dict[str, list[PageReference]], frames: dict[str, dict[str, str]]
    ) -> None:
        self._frame_names = {area for loads in frames.values() for area in loads}
        self._area_by_file = {
            file: area for loads in frames.values() for area, file in loads.items()
        }
        framed = list(self._area_by_file)
        for page in framed:
            for reference in references.get(page, ()):
                area = self.get_target_area(page, reference)
                if area in self._frame_names and reference.page not in self._area_by_file:
                    self._area_by_file[reference.page] = area
                    framed.append(reference.page)

    def get_target_area(self, page: str, reference: PageReference) -> str:
        """Return the area into which `reference`, found on `page`, loads."""
        if reference.type == IFRAME:
            return IFRAME
        if reference.target in SELF_TARGETS:
            return self._area_by_file.get(page, TOP_FRAME)
        return reference.target if reference.target in self._frame_names else TOP_FRAME
