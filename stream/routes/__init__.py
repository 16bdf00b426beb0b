"""Route inference: the templates, such as ``/p/{slug}``, that group a site's paths."""
