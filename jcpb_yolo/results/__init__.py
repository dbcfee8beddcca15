"""What predict and track return in Python."""
