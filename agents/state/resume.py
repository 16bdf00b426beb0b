"""Restores a pipeline from its store, and validates the settings and visitor key against it."""

from msgspec import msgpack

from agents.state.store import StateStore
from agents.state.visitor_key import SECRET_VARIABLE, generate_secret, read_secret_from_environment
from schemas.errors import UserError
from schemas.settings.comparison import list_differing_settings
from schemas.settings.pipeline import Settings
from schemas.stage_ids import DRIVER_STAGE_IDS, NO_SITE
from stream.parsing.enrichment.hasher import KeyedHasher
from stream.pipeline.embedded import EmbeddedPipeline, Sink

IMMUTABLE_SETTINGS = ("site", "slide")
"""These determine the layout of the stored state, so they cannot change between runs."""


def save_settings(store: StateStore, settings: Settings) -> None:
    """Store `settings`. Raise `UserError` if one of `IMMUTABLE_SETTINGS` has changed."""
    if store.get_metadata("settings"):
        for name in list_differing_settings(load_settings(store), settings):
            if name in IMMUTABLE_SETTINGS:
                raise UserError(
                    f"this state was made with another --{name}; "
                    "use the same again, or a new --state directory"
                )
    store.set_metadata("settings", msgpack.encode(settings))


def load_settings(store: StateStore) -> Settings:
    """Return the settings of the run that wrote the last checkpoint."""
    if not (saved := store.get_metadata("settings")):
        raise UserError("the state has no checkpoint yet")
    return msgpack.decode(saved, type=Settings)


def resolve_visitor_key(store: StateStore) -> bytes:
    """Return the key from the environment, which is never stored, or else the stored key.

    A new state without either gets a random key. Raise `UserError` if the key is not the one that
    the state was created with.
    """
    stored_digest = store.get_metadata("secret_check")
    secret = read_secret_from_environment() or store.get_metadata("secret")
    if secret is None and stored_digest is None:
        store.set_metadata("secret", secret := generate_secret())
    digest = KeyedHasher(secret or b"")(b"check").to_bytes(8)
    if secret is None or stored_digest not in (None, digest):
        remedy = "unset it" if store.get_metadata("secret") else "set it as before"
        raise UserError(
            f"this state was made with another {SECRET_VARIABLE}; {remedy}, or use a new --state"
        )
    store.set_metadata("secret_check", digest)
    return secret


def read_visitor_key(store: StateStore) -> bytes:
    """Return the key for a reader of `store`: the stored one, or else that of the environment.

    Without the right key, the encrypted text of open visits and buffered hits is masked.
    """
    return store.get_metadata("secret") or read_secret_from_environment() or b""


def restore_pipeline(
    store: StateStore, settings: Settings, secret: bytes, sink: Sink
) -> EmbeddedPipeline:
    """Return a live pipeline with the sites and state in `store`, which writes to `sink`."""
    pipeline = EmbeddedPipeline(settings, secret, sink, live=True)
    for site in store.list_sites():
        pipeline.get_or_create_site(site)
    claimed = {(site, str(stage_id)) for site, stage_id, _ in pipeline.get_stages()}
    claimed |= {(NO_SITE, stage_id) for stage_id in DRIVER_STAGE_IDS}
    store.check_stages_claimed(lambda site, stage_id: (site, stage_id) in claimed)
    for site, stage_id, stage in pipeline.get_stages():
        store.restore_stage(site, stage_id, stage)
    return pipeline
