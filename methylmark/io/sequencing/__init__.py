"""The parts of the bisulfite reader: telling layouts apart, streaming rows, and folding strands."""
