"""Files in, tables of text cells out."""
