"""Reading and guarding clinical prose."""
