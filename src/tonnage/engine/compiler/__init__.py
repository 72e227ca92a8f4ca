"""What tonnage adds to Numba, so that the engine compiles in seconds and stays compiled."""
