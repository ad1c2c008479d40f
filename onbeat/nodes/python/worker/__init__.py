"""The code inside Python worker processes. It uses only the standard library of Python 3.9."""
