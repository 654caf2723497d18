"""Scoring plasma: a mixture of tumour and background DNA, seen through counts or through whole fragments.

A fragment is *altered* if it carries the tumour's pattern: methylated where a marker gains, unmethylated where it
loses. `counts` and `fragments` each give a locus's likelihood for every background rate and every altered share.
`inference` weighs those by what people and tumours are like, and so gets the likelihood of each tumour fraction.
"""
