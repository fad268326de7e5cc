"""Pure functions of a module: costs, indexing maps, partitions, tilings, aliasing and liveness."""
