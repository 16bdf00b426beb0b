"""Drift, outage and belief-conflict alerts: the information filter of thesis section 7.2."""
