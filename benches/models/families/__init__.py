"""Networks in the style of common families, in plain PyTorch with seeded weights."""
