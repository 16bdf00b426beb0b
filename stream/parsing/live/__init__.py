"""What live input adds to parsing: each source's disorder and rhythm, and duplicate sources."""
