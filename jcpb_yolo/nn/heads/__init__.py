"""Detection heads. `base.Head` is all that the engine knows of them."""
