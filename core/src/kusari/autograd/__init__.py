"""Variables, the functions that connect them, and the one engine that differentiates both."""
