"""Reading a whole model from the files in which it is published."""
