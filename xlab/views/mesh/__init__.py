"""The Mesh view: the collectives of a sharded program, its timeline, and its arrays in pieces."""
