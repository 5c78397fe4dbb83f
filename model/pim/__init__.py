"""The twins of the PIM hardware, and the model of a whole stack that runs on them."""
