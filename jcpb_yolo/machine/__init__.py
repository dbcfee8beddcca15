"""`jcpb checks`: what this machine has, and whether it computes rightly."""
