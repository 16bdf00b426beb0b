"""The structure of a site as its site map and settings describe it. This package has no stages."""
