"""Export: the engine writes the raw network; precision, in-graph NMS and the self-check are ours."""
