"""Many rasters as one map layer."""
