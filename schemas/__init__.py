"""Records, settings and wire formats. Imports no other package of Clicksift."""
