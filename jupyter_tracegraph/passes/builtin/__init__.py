"""The built-in passes, one a file.

They import by absolute name, so that each file also runs as it is in the editor.
"""
