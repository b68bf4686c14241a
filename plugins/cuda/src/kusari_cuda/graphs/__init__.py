"""The executor that launches a whole plan as one CUDA graph."""
