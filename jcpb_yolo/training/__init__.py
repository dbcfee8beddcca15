"""Training. loop.py reads top to bottom; the other files each do one of its parts."""
