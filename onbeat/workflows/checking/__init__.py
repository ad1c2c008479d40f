"""What `validate` finds beyond the loader. A file with such a fault can still be stored and run."""
