"""One module for each input format. To add one, write it here and list it in `methylmark.io.dispatch.FORMATS`. It has:

- ``accepts(source) -> bool``: whether the file is of this format, from its name and first lines;
- ``read(source, reading) -> AnnData``, or ``read_together(sources, reading)`` where the files depend on each other.

`dispatch` does the rest: stacking files, joining the sample sheet, and adding the annotation.
"""
