"""The probes that load many ports at once."""
