"""The bandwidth from GPU memory to GPU memory between hosts."""
