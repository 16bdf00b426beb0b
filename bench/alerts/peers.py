"""Two reference drift tests on the click-through of every link, for comparison with Clicksift."""

from collections import Counter
from itertools import pairwise
from math import sqrt

from schemas.times import HOUR


class PeerDetector:
    """Calls `detect_drift` once per `period_s` with the counts of each link seen so far."""

    period_s = 1

    def __init__(self):
        self.links, self.views, self.clicks, self.next_test_time = {}, Counter(), Counter(), 0

    def process(self, slides):
        """Return the event time and the link of each detection."""
        alerts, all_clicks = [], list(slides.clicks)
        for start, bounds in zip(slides.start_times, pairwise(slides.click_offsets), strict=True):
            clicks, end = all_clicks[slice(*bounds)], start + slides.slide_s
            self.views.update(click.page for click in clicks if click.is_first_view)
            self.clicks.update(
                (click.linked_from, click.page) for click in clicks if click.linked_from
            )
            if end >= self.next_test_time:
                self.next_test_time = end - end % self.period_s + self.period_s
                for link in self.clicks.keys() - self.links.keys():
                    self.links[link] = self.create_state()
                for link, state in self.links.items():
                    trials = self.views.get(link[0])
                    if trials and self.detect_drift(
                        state, min(self.clicks.get(link, 0), trials), trials
                    ):
                        alerts.append((end, link))
                self.views, self.clicks = Counter(), Counter()
        return alerts


class ThesisDetector(PeerDetector):
    """Equation 7.25 at the 1% level: each hour against all the hours before it."""

    period_s = HOUR

    def create_state(self):
        return [0, 0]

    def detect_drift(self, totals, successes, trials):
        past_successes, past_trials = totals
        totals[:] = past_successes + successes, past_trials + trials
        if not past_trials:
            return False
        old, new = past_successes / past_trials, successes / trials
        variance = old * (1 - old) / past_trials + new * (1 - new) / trials
        return variance > 0 and abs(old - new) / sqrt(variance) > 2.576


class AdwinDetector(PeerDetector):
    """river's ADWIN with its defaults, on each link's rate in each slide."""

    def create_state(self):
        from river.drift import ADWIN

        return ADWIN()

    def detect_drift(self, adwin, successes, trials):
        adwin.update(successes / trials)
        return adwin.drift_detected
