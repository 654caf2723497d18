"""Microbial abundances: plain tables, MetaPhlAn, BIOM and mothur."""
