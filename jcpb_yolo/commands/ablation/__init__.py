"""`jcpb ablate`: train every variant of a recipe over its seeds, and compare them."""
