"""Crashes and broken devices; docs/faults.md describes the method."""
