"""A module per area, each with ``jobs(size, folder) -> Iterator[Job]``, where `size` is "small" or "large".

It writes its inputs into `folder`, unless they are there from an earlier run. Commands run in that folder.
"""
