"""The reader of each data set format, and the modules that the readers share.

A format's module has `recognise(root)`, which returns a `source.Source`, or None if `root` is in another format.
"""
