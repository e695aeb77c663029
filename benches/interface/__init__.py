"""What the interfaces cost: a call, a saved program, a large graph."""
