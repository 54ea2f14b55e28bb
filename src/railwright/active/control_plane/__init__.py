"""Findings about the connections between workers, and the firewall rules that they need."""
