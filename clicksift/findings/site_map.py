"""Findings on the links of a site map that visitors do not use (thesis 9.2.2)."""

from collections.abc import Iterator

from clicksift.findings.finding import Finding, format_percent
from stream.aggregates.link_graph import LinkGraph
from stream.aggregates.usage import UsageTables
from stream.insights.contrasts import compute_poisson_z_score, is_significant
from stream.interestingness.surprise import MIN_EXCESS_RATIO, SurpriseRanking
from stream.site.site_map_index import SiteMapIndex

MAX_CO_OCCURRENCE = 0.25
"""For an unused link: the maximum fraction of the rarer page's sessions that see both pages."""
MAX_CLICK_RATIO, MIN_LINK_COUNT = 0.1, 10
"""An unused link gets at most `MAX_CLICK_RATIO` of an equal split of its page's views among its
links, of which at least `MIN_LINK_COUNT` are assumed.
"""


def find_unused_links(
    ranking: SurpriseRanking, usage: UsageTables, graph: LinkGraph, site_map_index: SiteMapIndex
) -> Iterator[Finding]:
    """Yield non-menu links of the site map between frequent pages that are rarely used (9.2.2).

    Links come in order of expected use, which grows with the pages' support and falls with the
    source page's link count.
    """
    frequent = {pages[0]: count for pages, count in ranking.counts.items() if len(pages) == 1}
    links = [
        (-min(frequent[page], frequent[target]) / len(targets), page, target)
        for page, targets in zip(frequent, map(site_map_index.get_own_links, frequent), strict=True)
        for target in targets & frequent.keys()
    ]
    for _, page, target in sorted(links):
        page_count, target_count = frequent[page], frequent[target]
        joint_count = ranking.counts.get((min(page, target), max(page, target)), 0)
        expected_count = page_count * target_count / ranking.session_count
        is_rare = (joint_count or ranking.min_count) <= max(
            MAX_CO_OCCURRENCE * min(page_count, target_count), expected_count
        )
        if not is_rare or joint_count > MIN_EXCESS_RATIO * expected_count:
            continue
        step, page_usage = usage.steps.get(f"{page} {target}"), usage.pages.get(page)
        transition_count = (
            0 if step is None else step.clicks if graph.is_from_referrers else step.count
        )
        link_count = max(len(site_map_index.get_own_links(page)), MIN_LINK_COUNT)
        if not page_usage:
            continue
        fair_share = page_usage.count / link_count
        z_score = compute_poisson_z_score(transition_count, fair_share)
        if transition_count <= MAX_CLICK_RATIO * fair_share and is_significant(z_score, len(links)):
            together = (
                f"only {joint_count:,}" if joint_count else f"fewer than {ranking.min_count:,}"
            )
            click_rate = (
                format_percent(transition_count, page_usage.count) if transition_count else "none"
            )
            yield Finding(
                "Linked, but not used together",
                f"{page} links to {target}. They are seen in {page_count:,} and {target_count:,} "
                f"sessions, but {together} see both, and {click_rate} of the views of the first "
                "lead straight to the second.",
                (page, target),
                "Move the link to where it is seen, or remove it.",
                round(fair_share - transition_count),
            )
