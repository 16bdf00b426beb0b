"""Structure and content preprocessing (thesis chapter 4): builds a site map from HTML.

`web.crawl_site` and `local_directory.crawl_directory` each return a `CrawlResult`, which
`sitemap.build_site_map` converts.
"""
