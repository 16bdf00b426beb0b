"""The stages that turn a site's hits into sessions and clicks."""

from collections.abc import Sequence

from schemas.batches import Activity
from schemas.hits import Hits
from schemas.settings.pipeline import Settings
from schemas.site_profile import SiteProfile
from schemas.stage_ids import StageId
from stream.core.cipher import KEYLESS_CIPHER, Cipher
from stream.core.reorder import ReorderBuffer
from stream.core.stage import Stage, StageGroup
from stream.sessions.sessionizer import Sessionizer


class SessionPipeline(StageGroup):
    """Sessionizes any subset of a site's visitors, once the profile for their hits is known."""

    def __init__(self, settings: Settings, cipher: Cipher = KEYLESS_CIPHER) -> None:
        self.profile_buffer = ReorderBuffer(cipher)
        self.sessionizer = Sessionizer(settings)

    def get_stages(self) -> dict[StageId, Stage]:
        return {
            StageId.PROFILE_WAIT_BUFFER: self.profile_buffer,
            StageId.SESSIONIZER: self.sessionizer,
        }

    def process(self, hits: Hits, profiles: Sequence[SiteProfile], watermark: int) -> Activity:
        """Return the activity up to `watermark`, which must not exceed the profiler's."""
        hits = self.profile_buffer.process(hits, watermark)
        return self.sessionizer.process(hits, profiles, watermark)
