"""Content groups (thesis 4.2.2): pages classified or clustered by the TF-IDF vectors of their text.

Terms are selected by information gain, which needs classes. These are the user's labels or, for
clustering, the clusters of a first pass over all terms. A page with none of the selected terms is
in no group.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy import snowballstemmer
lazy from sklearn.cluster import KMeans
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.feature_extraction import DictVectorizer
lazy from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
lazy from sklearn.preprocessing import normalize
lazy from sklearn.svm import LinearSVC

from schemas.arrays import Float64Array, Int64Array
from schemas.errors import UserError
from schemas.settings.analysis import ContentSettings
from schemas.sitemap import SiteMap, get_words
from stream.site.globs import matches_any

type SparseMatrix = Any
"""A SciPy matrix, with a row for each page or session."""

TERMS_PER_GROUP_NAME = 3
K_MEANS_RESTARTS = 10


def stem_words(words: Sequence[str]) -> list[str]:
    """Return the English Snowball stem of each of `words`, such as "run" for "running"."""
    return list(snowballstemmer.stemmer("english").stemWords(words))


def get_page_words(site_map: SiteMap) -> dict[str, list[str]]:
    """Return the words of each page in `site_map` that has text."""
    return {page: words for page in sorted(site_map) if (words := get_words(site_map[page]))}


def assign_labels(pages: Sequence[str], content: ContentSettings) -> dict[str, str]:
    """Return the first label in `content.labels` that matches each of `pages`, if any does.

    Raise `UserError` for a label that is assigned to no page.
    """
    labels: dict[str, str] = {}
    for label, globs in content.labels.items():
        if not (matched := [p for p in pages if p not in labels and matches_any(globs, p)]):
            raise UserError(f"the label {label!r} has no page of its own with text in the site map")
        labels |= dict.fromkeys(matched, label)
    return labels


def compute_content_groups(site_map: SiteMap, content: ContentSettings) -> dict[str, str]:
    """Return the content group of each page that has one."""
    page_words = get_page_words(site_map)
    pages, labels = list(page_words), assign_labels(list(page_words), content)
    counts, words = _count_terms(list(page_words.values()))
    weights = compute_tfidf(counts)
    if not weights.nnz:
        return labels
    if labels:
        training_rows = np.array([row for row, page in enumerate(pages) if page in labels])
        classes = np.unique([labels[pages[row]] for row in training_rows], return_inverse=True)[1]
    else:
        training_rows, classes = np.arange(len(pages)), cluster_rows(weights, content.groups)
    gains = compute_information_gain(counts[training_rows] > 0, classes)
    selected_terms = np.argsort(-gains.round(9), kind="stable")[: content.terms]
    vectors = normalize_rows(weights[:, selected_terms])
    rows = np.flatnonzero(vectors.getnnz(axis=1))
    if not len(rows):
        return labels
    if labels:
        classifier = LinearSVC(class_weight="balanced", random_state=0)
        classifier.fit(vectors[training_rows], [labels[pages[row]] for row in training_rows])
        group_names = classifier.predict(vectors[rows]).tolist()
    else:
        group_names = _cluster_and_name(
            vectors[rows], content.groups, [words[term] for term in selected_terms]
        )
    return {pages[row]: group for row, group in zip(rows, group_names, strict=True)} | labels


def compute_tfidf(counts: SparseMatrix) -> SparseMatrix:
    """Return the TF-IDF weights (equation 4.6) of `counts`, which has a column for each term."""
    document_counts = np.maximum(counts.getnnz(axis=0), 1)
    weights = counts.multiply(np.log(counts.shape[0] / document_counts)).tocsr()
    weights.eliminate_zeros()
    return weights


def compute_information_gain(present: SparseMatrix, classes: Int64Array) -> Float64Array:
    """Return the information gain (equation 4.5) of each column of `present`.

    `classes` holds the class of each row, numbered from 0.
    """
    class_sizes = np.bincount(classes)[:, None]
    present_counts = np.array(
        [present[classes == c].getnnz(axis=0) for c in range(len(class_sizes))]
    )

    def compute_weighted_entropy(counts: Int64Array) -> Float64Array:
        """Return the entropy of each column of `counts`, multiplied by the column's total."""
        shares = np.maximum(counts, 1) / np.maximum(counts.sum(axis=0), 1)
        return np.asarray(-(counts * np.log(shares)).sum(axis=0))

    return (
        compute_weighted_entropy(class_sizes)
        - compute_weighted_entropy(present_counts)
        - compute_weighted_entropy(class_sizes - present_counts)
    ) / len(classes)


def normalize_rows(vectors: SparseMatrix) -> SparseMatrix:
    return normalize(vectors)


def cluster_rows(
    vectors: SparseMatrix, cluster_count: int, weights: Sequence[int] | None = None
) -> Int64Array:
    """Return the k-means cluster of each normalized row of `vectors`. Some clusters may
    be empty.
    """
    model = KMeans(min(cluster_count, vectors.shape[0]), n_init=K_MEANS_RESTARTS, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return np.asarray(
            model.fit_predict(normalize_rows(vectors), sample_weight=weights), np.int64
        )


def build_count_matrix(rows: Sequence[Mapping[str, int]]) -> tuple[SparseMatrix, list[str]]:
    """Return `rows` as a matrix with a column for each key, and the keys in column
    (sorted) order.
    """
    vectoriser = DictVectorizer()
    matrix = vectoriser.fit_transform(rows)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix, vectoriser.feature_names_


def _count_terms(documents: Sequence[Sequence[str]]) -> tuple[SparseMatrix, list[str]]:
    """Return the stem counts of each of `documents`, and the most frequent word for each stem."""
    word_counts = Counter(word for document in documents for word in document)
    words = [word for word in word_counts if word not in ENGLISH_STOP_WORDS]
    stems = dict(zip(words, stem_words(words), strict=True))
    words_by_stem: dict[str, list[str]] = defaultdict(list)
    for word in sorted(stems, key=lambda word: (-word_counts[word], word)):
        words_by_stem[stems[word]].append(word)
    counts, terms = build_count_matrix(
        [Counter(filter(None, map(stems.get, document))) for document in documents]
    )
    return counts, [words_by_stem[term][0] for term in terms]


def _cluster_and_name(vectors: SparseMatrix, cluster_count: int, words: list[str]) -> list[str]:
    """Cluster `vectors`, and return each row's cluster name: the cluster's highest-weighted
    `words`.
    """
    cluster_ids = cluster_rows(vectors, cluster_count)
    names = {}
    for cluster_id in np.unique(cluster_ids).tolist():
        centre = np.asarray(vectors[cluster_ids == cluster_id].sum(axis=0)).ravel()
        top = np.argsort(-centre.round(9), kind="stable")[:TERMS_PER_GROUP_NAME]
        names[cluster_id] = " ".join(words[term] for term in top if centre[term])
    return [names[cluster_id] for cluster_id in cluster_ids.tolist()]
