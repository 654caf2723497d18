"""The models of `methylmark.train`. Each is a module here, with ``train(data, *, ...)``, whose result can ``save``.

`data` holds the joined features, with each one's family in ``var``. A trainer declares the keywords that it takes;
among them may be ``families``, the names that the user chose, and ``folders``, the inputs that are folders.
"""
