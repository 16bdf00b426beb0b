import numpy as np

from schemas.display_model import DisplayModel
from schemas.strings import StringTable
from stream.sessions.display_classifier import DisplayClassifier
from stream.sessions.dtypes import VISIT_EVENT_DTYPE
from stream.sessions.hit_classifier import HIT_INFO_DTYPE


def test_a_path_that_is_interned_after_classification_has_default_attributes():
    strings = StringTable([""])
    classifier = DisplayClassifier(DisplayModel(), strings)
    classifier.classify_paths(["/"])
    events = np.zeros(20, VISIT_EVENT_DTYPE)
    events["page"] = strings.encode_strings([f"/missing/{index}" for index in range(20)])
    classifier.annotate_hits(np.zeros(20, HIT_INFO_DTYPE), events)
    assert not events["page_key"].any()
