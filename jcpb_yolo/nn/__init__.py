"""Networks built from YAML: the builder, the registry, backbones, angle coders and heads."""
