"""Takes encoded spans from the core to where the user wants them."""
