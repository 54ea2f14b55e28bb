"""The path sweep: bursts on many flow labels, and the traces of the flows that fail."""
