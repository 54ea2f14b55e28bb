"""The load tests: the uplinks of each leaf together, and incast."""
