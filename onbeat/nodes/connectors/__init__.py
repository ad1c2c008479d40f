"""The connectors that ship with onbeat. Each imports its libraries only when it runs."""
