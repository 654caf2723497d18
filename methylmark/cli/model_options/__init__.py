"""The options of `train` that only some models take. Each module here has ``options``, all with no default."""
