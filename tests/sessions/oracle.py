"""A slow, plain reference implementation of sessions and clicks, for requests without ids."""

from typing import NamedTuple

MAX_CANDIDATES = 50
EXTERNAL, UNKNOWN_PAGE = None, ""


class OracleRequest(NamedTuple):
    event_time: int
    sequence_number: int
    client: int
    page: str
    referrer: str | None
    is_revalidated: bool


def group_into_visits(requests, timeout_s):
    visits, visit_by_client = [], {}
    for request in requests:
        visit = visit_by_client.get(request.client)
        if not visit or request.event_time - visit[-1].event_time > timeout_s:
            visits.append(visit := [])
            visit_by_client[request.client] = visit
        visit.append(request)
    return visits


def iter_clicks(visit, is_shared):
    """Yield each click's time, page, whether the page is new, and link if that is new."""
    pages, links = set(), set()
    for request in visit:
        if is_shared and request.referrer is EXTERNAL:
            pages, links = set(), set()
        link = request.referrer if request.referrer != request.page else None
        link = link if link and (link, request.page) not in links else None
        if link or request.page not in pages:
            yield request.event_time, request.page, request.page not in pages, link
        pages.add(request.page)
        links.add((link, request.page))


def filter_open(histories, request, timeout_s):
    return [
        history
        for history in histories[-MAX_CANDIDATES:]
        if request.event_time - history[-1].event_time <= timeout_s
    ]


def find_latest(histories):
    return max(histories, key=lambda history: history[-1], default=None)


def find_closest(histories, request):
    if request.referrer == UNKNOWN_PAGE:
        return find_latest(histories)
    matches = [
        (distance, -earlier.event_time, index)
        for index, history in enumerate(histories)
        for distance, earlier in enumerate(reversed(history))
        if earlier.page == request.referrer
    ]
    return histories[min(matches)[2]] if matches else None


def assign_requests(visit, timeout_s, choose):
    histories = []
    for request in visit:
        history = choose(filter_open(histories, request, timeout_s), request)
        if history is None:
            histories.append(history := [])
        history.append(request)
    return histories


def split_by_referrer(visit, timeout_s):
    return assign_requests(visit, timeout_s, find_closest)


def split_automatically(visit, timeout_s):
    def choose_thread(threads, request):
        if request.referrer is not EXTERNAL:
            return find_closest(threads, request) or find_latest(threads)
        candidates = [
            history for history in threads if any(r.page == request.page for r in history)
        ]
        return find_latest(candidates) if request.is_revalidated else None

    sessions = []
    for thread in assign_requests(visit, timeout_s, choose_thread):
        candidates = [
            session
            for session in filter_open(sessions, thread[0], timeout_s)
            if not any(
                thread[0].event_time < request.event_time < thread[-1].event_time
                for request in session
            )
        ]
        if candidates:
            target = find_latest(candidates)
            target[:] = sorted(target + thread)
        else:
            sessions.append(thread)
    return sessions


def split_into_unambiguous_chains(visit, timeout_s):
    """Valid only for visits in which no page is viewed by more than `MAX_CANDIDATES` chains."""
    chains = []
    for request in visit:
        candidates = [
            chain
            for chain in chains
            if request.event_time - chain[-1].event_time <= timeout_s and request.referrer
            if any(request.referrer in (r.page, r.referrer) for r in chain)
        ]
        if len(candidates) == 1:
            candidates[0].append(request)
        else:
            chains.append([request])
    return chains
