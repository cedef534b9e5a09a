"""Working out the difference between the wanted rows and the stored ones."""
