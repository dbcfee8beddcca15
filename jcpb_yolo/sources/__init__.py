"""Finding what `source=` names, and opening it."""
