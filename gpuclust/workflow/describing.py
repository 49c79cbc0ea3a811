"""A run's clusters in a reader's terms: by their columns, their words or their most typical rows."""

from dataclasses import dataclass

import numpy as np

from gpuclust.describe.embeddings import coordinate_names, embedding_profile
from gpuclust.describe.profiles import Profile, profile_of_sample
from gpuclust.describe.terms import Terms, describing_column, read_terms, with_terms
from gpuclust.describe.topics import topics
from gpuclust.preprocess.features import Features
from gpuclust.preprocess.prepared_file import PreparedFile


@dataclass(frozen=True, kw_only=True)
class Description:
    profile: Profile
    n_coordinates: int  # 0 unless the rows are embeddings
    column: str | None  # of the text that describes the clusters without having shaped them
    terms: Terms | None  # of that column, or else of the documents


def describe(
    prepared: PreparedFile, shown: Features, clusters: np.ndarray, sizes: list[int], metric: str | None
) -> Description:
    """From the `shown` rows and their `clusters`. The `sizes` are of all rows."""
    by_label = {-1: prepared.n_labelled - sum(sizes), **dict(enumerate(sizes))}
    vocabulary = prepared.preparation.vocabulary
    coordinates = coordinate_names(prepared)
    terms = None
    if vocabulary:
        profile = topics(shown.sparse_rows, vocabulary.terms, clusters)
        terms = Terms(rows=np.arange(len(clusters)), weights=shown.sparse_rows, terms=vocabulary.terms)
    elif coordinates:
        profile = embedding_profile(shown, coordinates, clusters, by_label, by_angle=metric == "cosine")
    else:
        profile = profile_of_sample(shown.table, clusters, by_label)
    if column := describing_column(prepared, has_embedding=bool(coordinates)):
        terms = read_terms(prepared.file, column, shown.places, clusters)
        profile = with_terms(
            profile, terms.by_cluster(clusters), as_description=bool(vocabulary or coordinates)
        )
    return Description(profile=profile, n_coordinates=len(coordinates), column=column, terms=terms)
