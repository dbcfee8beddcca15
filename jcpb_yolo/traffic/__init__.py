"""From tracks to counts and speeds over the ground."""
