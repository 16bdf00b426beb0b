"""Infers a `SiteProfile` from samples of a site's hits."""
