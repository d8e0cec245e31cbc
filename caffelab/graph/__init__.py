"""A net's structure: nodes, values, spans and shape inference."""
