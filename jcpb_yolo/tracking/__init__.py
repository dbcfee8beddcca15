"""Following objects through a video, and counting them."""
