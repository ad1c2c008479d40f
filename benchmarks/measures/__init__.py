"""One sample of one workload on one system. Each function returns its figures by name."""
