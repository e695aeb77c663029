"""The `gpu` target beside PyTorch."""
