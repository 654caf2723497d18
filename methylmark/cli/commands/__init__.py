"""A module per command, each with a click ``command``. They import only click and `options`, so help is instant."""
