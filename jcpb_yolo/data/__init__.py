"""What training makes of a dataset: its survey, its augmented views, and generated scenes."""
